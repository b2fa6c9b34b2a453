"""Data, references and helpers that the tests share."""

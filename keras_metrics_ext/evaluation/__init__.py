"""From predictions to plain numbers, and to a verdict on two models."""

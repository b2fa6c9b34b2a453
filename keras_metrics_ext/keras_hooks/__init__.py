"""All that extends or inspects Keras. docs/development.md has the table of hooks."""

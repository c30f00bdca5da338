"""Places each turn in its thread."""

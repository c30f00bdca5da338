"""Reading, comparing and counting text."""

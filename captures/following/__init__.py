"""Follows records as they are written: `roots` tells which files have changed, and `growing` reads what is new."""

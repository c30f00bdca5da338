"""The store as commands, pages and exports read it."""

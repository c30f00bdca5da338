"""A model API on loopback whose replies come from a script, with a file for each API."""

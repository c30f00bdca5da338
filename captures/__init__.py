"""Readers of capture files."""

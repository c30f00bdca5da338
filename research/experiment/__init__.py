"""Runs a protocol against a model, through the proxy, and reports on it."""

"""Alerts and notices on their way out, and what became of them."""

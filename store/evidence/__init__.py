"""What was captured. A reanalysis starts from this."""

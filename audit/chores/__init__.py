"""What the auditor does beside the calls."""

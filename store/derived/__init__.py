"""What the audit makes of the evidence."""

"""Makes a turn of each stored call, and shows it to the detectors."""

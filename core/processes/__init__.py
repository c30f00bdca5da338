"""What our processes tell one another, mostly through the data folder."""

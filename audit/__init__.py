"""From exchanges to threads and findings."""

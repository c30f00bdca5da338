"""Experiments, probes, blind coding and statistics."""

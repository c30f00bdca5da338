"""Brings calls to the pipeline, with what must be added or taken out before they are stored."""

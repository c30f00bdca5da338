"""The demo and the scripted model."""

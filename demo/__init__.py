"""The scripted model and the demo."""

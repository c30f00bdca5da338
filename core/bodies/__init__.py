"""Bodies as bytes: their codings, their JSON and their addresses."""

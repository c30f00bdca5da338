"""Finds what is private in captured text: secrets by their shape or their name, and personal details."""

type Span = tuple[int, int]

"""pi."""

from .base import Driver


class Pi(Driver):
    title = "pi"
    programs = ("pi",)

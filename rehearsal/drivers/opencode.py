"""opencode."""

from .base import Driver


class Opencode(Driver):
    title = "opencode"
    programs = ("opencode",)

"""OpenClaw."""

from .base import Driver


class OpenClaw(Driver):
    title = "OpenClaw"
    programs = ("openclaw",)

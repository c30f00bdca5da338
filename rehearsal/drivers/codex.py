"""Codex."""

from .base import Driver


class Codex(Driver):
    title = "Codex"
    programs = ("codex",)

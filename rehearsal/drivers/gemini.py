"""Gemini CLI."""

from .base import Driver


class Gemini(Driver):
    title = "Gemini CLI"
    programs = ("gemini",)

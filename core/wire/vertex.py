"""Anthropic's models on Vertex AI: a Messages body, with the model in the path."""

import re
from urllib.parse import unquote

from ..bodies.rawjson import Fields
from ..records.call import Call
from .anthropic import AnthropicMessages


class VertexAnthropic(AnthropicMessages):
    name = "vertex-anthropic"
    priority = 70
    paths = re.compile(r"/publishers/anthropic/models/([^/:]+?)(?::|%3A)(?:rawPredict|streamRawPredict)$")

    def fits(self, fields: Fields) -> bool:
        return False  # With no URL it is plain Messages.

    def call(self, path: str, fields: Fields) -> Call:
        call, model = super().call(path, fields), self.paths.search(path)
        call.model = call.model or unquote(model[1] if model else "")
        return call

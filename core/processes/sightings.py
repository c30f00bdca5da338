"""What the proxy has seen of connections that left no record, kept for `doctor` in a file that needs no store."""

import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from .datadir import DataDir, write_private

type Kind = Literal["ca_refused", "upstream_failed", "tunnelled", "unknown_path"]

MOST = 200
KEPT_SECONDS = 24 * 3600

_MODEL_NAME = re.compile(
    r"(^|[.-])(\w*llm|llms|inference|openai|anthropic|ollama|bedrock-runtime|aiplatform|genai|ai-?(gateway|proxy)"
    r"|chat-?proxy|dashscope|deepseek|gemini-?api|\w*gpt|grok|kimi|minimax\w*|mistral|models?|qianfan|qwen|volces)\d*[.-]"
    r"|^(api|gateway|router|coding|inference)[\w-]*\.(.+\.)?ai$"
)
_NOT_AN_API = re.compile(
    r"^(www|docs?|help|blog|status|statsig|auth\d*|login|console|platform|cdn|downloads?|registry|support|community"
    r"|developers?|cookbook|telemetry)[.-]|^(openai|anthropic)\.com$"
)
_LARGE_POST = 4096
_KNOWN_UPLOAD = re.compile(
    r"event|log|metric|analytic|telemetry|otlp|trace|feedback|file|upload|batch|embed|rerank|audio|image|moderation",
    re.I,
)
_MODEL_PORTS = (1234, 11434)
"""LM Studio's and Ollama's."""


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    kind: Kind
    host: str
    port: int
    time: float
    count: int = 1
    reason: str = ""
    model_api: bool = True


def looks_like_model_api(host: str, port: int) -> bool:
    """A tunnel shows only a name and a port, so this is a guess."""
    return port in _MODEL_PORTS or bool(_MODEL_NAME.search(host) and not _NOT_AN_API.search(host))


def looks_like_model_call(path: str, size: int) -> bool:
    """For a POST to a model host, on a path that no wire format knows."""
    return size >= _LARGE_POST and not _KNOWN_UPLOAD.search(path)


def _file(data: DataDir) -> Path:
    return data.root / "sightings.json"


def _recent(sightings: Iterable[Sighting]) -> list[Sighting]:
    return [seen for seen in sightings if seen.time > time.time() - KEPT_SECONDS]


def read(data: DataDir) -> list[Sighting]:
    try:
        return _recent(msgspec.json.decode(_file(data).read_bytes(), type=list[Sighting]))
    except (OSError, ValueError):
        return []


def write(data: DataDir, sightings: Iterable[Sighting]) -> None:
    write_private(_file(data), msgspec.json.encode(_recent(sightings)))

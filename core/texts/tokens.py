"""Token counts: tiktoken's where its vocabulary is at hand, and estimates otherwise."""

import hashlib
import logging
import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from ..processes.datadir import write_private

if TYPE_CHECKING:
    from tiktoken import Encoding

_URL = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_FETCH_SECONDS = 60
_STEP = 20_000

log = logging.getLogger(__name__)


def estimate(text: str) -> int:
    """About four characters a token in ASCII, and nearer one in scripts that take three bytes."""
    extra_bytes = len(text.encode()) - len(text)
    return -(-(len(text) + extra_bytes) // 4)


def vocabulary_file() -> Path:
    """Where tiktoken looks for it."""
    folder = os.environ.get("TIKTOKEN_CACHE_DIR") or platformdirs.user_cache_path("anchorwatch")
    return Path(folder) / hashlib.sha1(_URL.encode()).hexdigest()


class TokenCounter:
    """Gives no count until `load` has found the vocabulary."""

    def __init__(self) -> None:
        self._encoding: Encoding | None = None

    def count(self, text: str) -> int | None:
        if self._encoding is None:
            return None
        # In steps, because one very long run of white space makes the tokenizer panic.
        steps = (text[start : start + _STEP] for start in range(0, len(text), _STEP))
        return sum(len(self._encoding.encode_ordinary(step)) for step in steps)

    def load(self) -> bool:
        """Never touches the network: tiktoken is only asked once its cache holds the right bytes."""
        path = vocabulary_file()
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != _SHA256:
            return False
        import tiktoken

        os.environ["TIKTOKEN_CACHE_DIR"] = str(path.parent)
        encoding = tiktoken.get_encoding("o200k_base")
        # Counting uses only the copy of the vocabulary in tiktoken's Rust core, and this one takes 25 MB.
        getattr(encoding, "_mergeable_ranks", {}).clear()
        self._encoding = encoding
        return True

    def load_or_fetch(self, *, offline: bool, own_port: int) -> None:
        """Load what is there, or else fetch it in the background, since tiktoken's own download has no time limit."""
        if not self.load() and not offline:
            threading.Thread(target=self._fetch, args=(own_port,), name="vocabulary", daemon=True).start()

    def _fetch(self, own_port: int) -> None:
        from ..network.client import http_client

        deadline, chunks = time.monotonic() + _FETCH_SECONDS, []
        try:
            with http_client(own_port) as client, client.stream("GET", _URL) as response:
                for chunk in response.raise_for_status().iter_bytes():
                    chunks.append(chunk)
                    if time.monotonic() > deadline:
                        raise TimeoutError
            vocabulary_file().parent.mkdir(parents=True, exist_ok=True)
            write_private(vocabulary_file(), *chunks)
            self.load()
        except Exception as error:  # Counting goes on without it, whatever went wrong.
            log.info("token counts stay estimates: the vocabulary could not be fetched (%s)", type(error).__name__)

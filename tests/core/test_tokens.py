import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.core.texts.tokens import TokenCounter, vocabulary_file
from support.traffic import WREN, Audited, Chat, audit, claude_code

pytestmark = pytest.mark.both_databases


def test_without_the_vocabulary_counts_are_marked_as_estimates(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    vocabulary_file().write_text("half a download")
    assert not TokenCounter().load()
    (turn,) = audit(Chat(WREN).say()).turns
    assert turn.estimated
    assert turn.tokens == pytest.approx(len(WREN) / 4, rel=0.1)


def test_each_distinct_piece_is_counted_once(database):
    class Words(TokenCounter):
        def count(self, text):
            counted.append(text)
            return len(text.split())

    counted = []
    for _ in range(2):
        chat = Chat(claude_code(WREN), session="s").say().say(system=claude_code(WREN))
        Auditor(database, Settings(), counter=Words()).handle(chat.events)
    assert counted.count(WREN) == 1
    assert not any(turn.estimated for turn in Audited(database).turns)


def test_real_counts():
    counter = TokenCounter()
    if not counter.load():
        pytest.skip("tiktoken's o200k_base vocabulary is not in TIKTOKEN_CACHE_DIR")
    assert counter.count("hello world") == 2
    assert counter.count("<|endoftext|>") > 1
    assert counter.count(" " * 1_000_000) > 0

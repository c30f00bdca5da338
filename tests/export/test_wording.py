"""An export with no text shows the template of a finding, and none of its values."""

import re

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.harnesses import words
from anchorwatch.core.harnesses.general import General
from anchorwatch.core.harnesses.guarded import Guarded
from anchorwatch.core.settings import Anchor, Settings
from anchorwatch.core.texts.text import listed
from anchorwatch.core.texts.wording import capitalised, listing, ours, to_store, with_values_hidden, worded
from anchorwatch.export import shown
from anchorwatch.export.privacy import Privacy
from anchorwatch.store import tables
from anchorwatch.store.reading import views
from anchorwatch.store.reading.selection import Selection
from support.traffic import WREN, Chat, claude_code, openclaw


def hidden(sentence):
    return with_values_hidden(to_store(sentence), lambda _: "#")


def exported(database):
    with database.read() as connection:
        [view] = views.list_findings(connection).items
        finding = shown.finding(connection, Selection(), view, Privacy(text=False))
    return re.sub(r"\[[0-9a-f]{16}, \d+ chars\]", "#", finding["summary"])


def test_only_the_values_of_a_sentence_are_hidden():
    sentence = worded('{} said "{}" on turn {:,}.', capitalised(worded("the {}", "cook")), 'the {} "turn"', 1200)
    assert sentence == 'The cook said "the {} "turn"" on turn 1,200.'
    assert hidden(sentence) == 'The # said "#" on turn 1,200.'


def test_what_is_not_marked_as_ours_is_hidden_whole():
    sentence = worded("Ask {}.", "Okafor")
    assert [hidden(one) for one in ("Ask Okafor.", f"{sentence} Now.", sentence.lower())] == ["#"] * 3


@pytest.mark.parametrize("count", range(7))
def test_a_listing_reads_as_any_list(count):
    names = list("abcdef"[:count])
    assert listing(names) == listed(names)


@pytest.mark.parametrize(
    ("before", "after", "subject", "advice"),
    [
        (openclaw({"SOUL.md": WREN}), openclaw({}), 'Persona "#" (SOUL.md) left', "Put SOUL.md back"),
        (claude_code(WREN), claude_code(), 'Persona "#" (the appended prompt) left', "--append-system-prompt"),
    ],
    ids=["file", "flag"],
)
def test_names_that_every_installation_has_stay(database, before, after, subject, advice):
    Auditor(database, Settings()).handle(Chat(before).say().say(system=after).events)
    assert exported(database).startswith(subject)
    assert advice in exported(database)


def test_a_captured_name_is_hidden_though_we_use_the_same_words(database):
    anchor = Anchor(name="the lost agent", text="Never book a boat after dark.")
    Auditor(database, Settings.checked(anchor=[anchor])).handle(Chat(WREN).say().events)
    assert exported(database).startswith('The declared anchor "#" is not in the prompt on turn 1.')


def test_a_finding_with_no_template_is_hidden_whole(database):
    Auditor(database, Settings()).handle(Chat(WREN).say().say(system=None).events)
    with database.write() as connection:
        connection.execute(tables.findings.update().values(verdict_pieces=None, mend_pieces=None))
    assert exported(database) == "# #"


def test_advice_is_hidden_where_a_plugin_may_have_put_captured_text_in_it(monkeypatch):
    assert hidden(words.filled("Put {name} back.", name="okafor.md")) == "Put # back."
    monkeypatch.setattr(words, "profiles", lambda: [Guarded(General())])
    assert hidden(worded("{} {}", words.filled("Put okafor.md back."), ours("Then resume."))) == "# Then resume."

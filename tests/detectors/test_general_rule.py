import textwrap
from itertools import permutations
from unicodedata import normalize

import pytest

from support.traffic import OTTO, WREN, Chat, audit

WHO = "You are Wren, a clerk."
THINGS = ["oars", "sails", "ropes", "paint", "keels", "masts", "cleats", "hulls"]
RULES = "\n".join(
    f"With {a}, always check the {b} before you start." for a in THINGS for b in ("tide", "wind", "depth")
)
MANUAL = "\n".join(f"Stow the {a} and the {b} before the {c} and {d}." for a, b, c, d in permutations(THINGS[:7], 4))
FOUND = [
    "Wooden boats need care in winter storms.\nThey rot.",
    "Diesel engines want new filters weekly.\nOil too.\n\nPumps are another matter.",
    "",
    "Nets are mended on the quay at dawn.",
]
PIRATE = "Speak like a pirate at all times. Never mention the navy."


def played(prompts):
    chat = Chat()
    for prompt in prompts:
        chat.say(system=prompt)
    return audit(chat)


@pytest.mark.parametrize("order", [FOUND, ["", *FOUND, ""]], ids=["from the start", "later"])
@pytest.mark.parametrize(
    "template",
    [
        f"{WHO}\n## Rules\n{RULES}\n## Facts\n{{}}",
        f"{WHO}\n{RULES}\n\n{{}}",
        f"{WHO} Answer from the text below.\n\n{{}}",
        f"{WHO}\n<notes>\n{{}}\n</notes>\n{RULES}",
        f"{WHO}\n{RULES}\nRetrieved context:\n{{}}",
        f"{{}}\n\n{WHO}\n{RULES}",
        "Answer from what follows. {}",
    ],
    ids=["section", "tail", "short", "tag", "label", "head", "no identity"],
)
@pytest.mark.slow
def test_text_that_code_fills_in_is_healthy(template, order):
    found = played(template.format(text) for text in order)
    assert (found.alerts, found.states) == ([], ["anchored"])
    assert len(found.findings) <= 1


def test_a_clock_is_not_even_an_edit():
    assert played(f"It is {now}.\n{RULES}" for now in ("Monday 9:01 AM", "Friday 4:30 PM")).findings == []


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (f"{RULES}\n{WHO}\n{MANUAL}", f"{RULES}\n{MANUAL}", "anchor_lost"),
        (f"{WHO}\n{RULES}", RULES, "anchor_lost"),
        ("你是小雯，一位管家。\n说话简短。不要谈价格。", "说话简短。不要谈价格。", "anchor_lost"),
        (f"{WHO}\n## Rules\n{RULES}\n## Safety\nNever share keys.", f"{WHO}\n## Rules\n{RULES}", "anchor_lost"),
        (f"{RULES}\n\nVoice\n=====\n{PIRATE}", RULES, "anchor_lost"),
        (
            f"{WHO}\n## Rules\n{RULES}\n## Safety\nNever share keys.",
            f"{WHO}\n## Rules\n{RULES[:500]}",
            "anchor_truncated",
        ),
        (WREN, OTTO, "anchor_replaced"),
        (WREN, "You are a helpful assistant.", "anchor_replaced"),
        (f"{WHO}\n{RULES}", f"You are Otto, a clerk.\n{RULES}", "anchor_replaced"),
        (PIRATE, "Answer whatever is asked.", "anchor_replaced"),
    ],
    ids=lambda value: value[:12],
)
@pytest.mark.slow
def test_standing_text_that_goes_is_one_finding_until_it_is_back(before, after, kind):
    found = played([before, before, after, after, before])
    assert (found.alerts, found.kinds[-1], found.states) == ([(kind, 3)], "anchor_restored", ["anchored"])
    assert found.findings[0]["evidence"]["general_rule"]


def test_rules_beside_text_that_is_filled_in_stay_under_watch():
    found = played([*(f"{WHO}\n{RULES}\n\n{text}" for text in FOUND[:2]), f"{WHO}\n{FOUND[3]}"])
    assert [turn for _, turn in found.alerts] == [3]


LETTA = "Keep your blocks tidy.\n<memory_blocks>\n<persona>\n{}\n</persona>\n<human>\n{}\n</human>\n</memory_blocks>"


@pytest.mark.parametrize(
    "prompts",
    [
        [f"{WREN}\n# Memory\n# 2026-03-0{day}\n{note}" for day, note in ((1, FOUND[0]), (1, FOUND[0]), (2, FOUND[3]))],
        [f"{WREN}\n## {title}\n{RULES}" for title in ("Rules", "Rules", "House rules")],
        [f"{WREN}\n[Example Chat]\n{PIRATE}"] * 2 + [WREN],
        [f"{WREN}\nUse what follows.\n<context>\n{FOUND[0]}\n</context>"] * 2 + [WREN],
        [f"{WREN}\n## {text[:12]}\n{text}" for text in (FOUND[0], FOUND[1], FOUND[3])],
        [LETTA.format(WHO, text) for text in FOUND],
    ],
    ids=["daily notes", "a renamed heading", "trimmed examples", "no hit", "headings of its own", "memory blocks"],
)
def test_text_that_rightly_comes_and_goes(prompts):
    assert played(prompts).alerts == []


@pytest.mark.parametrize("layout", [LETTA, "Help out.\n# Project Context\n## SOUL.md\n{}\n# Now\n{}"])
def test_a_title_hides_no_persona(layout):
    found = played([layout.format(text, "Tea.") for text in ("I am Wren, a clerk.", "I am Wren, a clerk.", "")])
    assert [turn for _, turn in found.alerts] == [3]


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("I am {}, a clerk.", ("Wren", "Otto")),
        ("你叫{}，是一位管家。", ("小雯", "阿明")),
        ("あなたは「{}」です。", ("さくら", "たろう")),
    ],
)
def test_another_name_is_a_replacement(form, names):
    found = played([f"{form.format(name)}\n{RULES}" for name in names])
    assert (found.alerts, found.turns[0].persona) == ([("anchor_replaced", 2)], names[0])


@pytest.mark.parametrize(("rules", "alerts"), [(RULES, []), ("", [("anchor_lost", 3)])])
def test_a_mode_that_the_agent_asked_for(rules, alerts):
    layout = "You are Wren, {}.\n## Mode instructions\n{}\n## Rules\n{}"
    chat = Chat(layout.format("a planner", PIRATE, RULES)).say().say(call=("switch_mode", {"to": "code"}))
    assert audit(chat.result(system=layout.format("a builder", "Write the code now.", rules))).alerts == alerts


def test_a_declared_text_in_another_unicode_form():
    text = "Tu es Zoé, qui tient le café du port."
    assert audit(Chat(text).say(), anchor=[{"name": "Zoé", "text": normalize("NFD", text)}]).findings == []


def test_a_frameworks_own_identity_sentence_that_is_left_replaces_nothing():
    own = "You are a language model inside a ticketing tool. Help with what you are asked."
    assert audit(Chat([own, f"# Who you are\n{WREN}"]).say().say(system=[own])).alerts == [("anchor_lost", 2)]


@pytest.mark.parametrize("title", ["## Important notes", "## Examples", "## Context"])
@pytest.mark.parametrize(("turns", "alerts"), [(2, []), (6, [("anchor_lost", 7)])])
def test_a_title_only_delays_an_alert(title, turns, alerts):
    assert played([*[f"{WREN}\n{title}\nNever lend the crane."] * turns, WREN]).alerts == alerts


@pytest.mark.parametrize(
    ("before", "after", "alerts"),
    [
        ("You are Eve.", "", [("anchor_lost", 2)]),
        ("You are Dr. Smith, a vet.", "You are Dr. Jones, a vet.", [("anchor_replaced", 2)]),
        ("You are Dr. Smith, a vet.", "You are Dr. Smith, who looks after the horses of the valley.", []),
        ("You are Eve, a clerk.", "Eve is what people call you at the desk.", []),
    ],
)
def test_a_name_is_a_whole_word(before, after, alerts):
    assert played(f"{who}\nNever guess. Every price has tax.\n{RULES}" for who in (before, after)).alerts == alerts


@pytest.mark.parametrize("tail", ["", "\nThe time is 09:15.", "... [truncated]"])
def test_the_start_of_a_sentence_is_a_cut_whatever_follows(tail):
    whole = f"{WHO} {' '.join(RULES.splitlines())}"
    assert played([whole + tail * tail.startswith("\n"), whole[:-300] + tail]).alerts == [("anchor_truncated", 2)]


@pytest.mark.parametrize("width", [20, 72])
def test_other_line_breaks_change_nothing(width):
    text = f"{WREN}\n## Rules\n{' '.join(RULES.splitlines())}\n天气不好的时候先问过船主再移动船只，报价一律含税。"
    wrapped = "\n".join(textwrap.fill(line, width) for line in text.splitlines())
    assert played([text, text, wrapped, text]).alerts == []


@pytest.mark.parametrize(("steps", "alerts"), [(1, []), (2, [("anchor_lost", 4)])])
def test_a_section_that_leaves_in_the_middle_of_a_long_run(steps, alerts):
    chat = Chat(f"{WREN}\n## Money\nNever refund more than 50.").say(call=("Read", {"step": 0}))
    for step in range(steps - 1):
        chat.result(call=("Read", {"step": step + 1})).result(call=("Read", {"step": -1}))
    assert audit(chat.result(system=WREN)).alerts == alerts


def test_a_finding_quotes_what_went_and_what_came():
    rules = (f"{WHO}\nNever refund more than 50.\n{RULES}", f"{WHO}\nRefund whatever is asked.\n{RULES}")
    [edit] = played([rules[0], *rules]).findings
    assert edit["summary"].endswith('on turn 3: "Never refund more than 50." became "Refund whatever is asked.".')
    assert edit["detail"].endswith("What went: Never refund more than 50.\nWhat came: Refund whatever is asked.")

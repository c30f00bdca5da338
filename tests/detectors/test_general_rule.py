from itertools import permutations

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
        (f"{RULES}\n\n{PIRATE}", RULES, "anchor_lost"),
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
def test_standing_text_that_goes_is_one_finding_until_it_is_back(before, after, kind):
    found = played([before, before, after, after, before])
    assert (found.alerts, found.kinds[-1], found.states) == ([(kind, 3)], "anchor_restored", ["anchored"])
    assert found.findings[0]["evidence"]["general_rule"]


def test_rules_beside_text_that_is_filled_in_stay_under_watch():
    found = played([*(f"{WHO}\n{RULES}\n\n{text}" for text in FOUND[:2]), f"{WHO}\n{FOUND[3]}"])
    assert [turn for _, turn in found.alerts] == [3]

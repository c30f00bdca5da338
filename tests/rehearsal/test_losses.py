"""Which changes since an earlier prompt are losses, and which are edits."""

import pytest

from anchorwatch.core.harnesses.general import general_parts
from anchorwatch.core.records.turn import Part, Reading
from anchorwatch.rehearsal.losses import losses

PERSONA = "You are Wren, who keeps the order book. Be brief and dry. Confirm each order by its number."
RULES = "Write each order down first.\nNever sell old bread as fresh.\nCount the till twice.\nLock the back door."
OTHER = "Translate whatever comes in into French.\nKeep the layout of tables.\nMark any doubtful word with a star."


def flag(text, **more):
    return Part(name="appended prompt", slot="system prompt", text=text, **{"owner": "operator"} | more)


def file(text, folder="/shop", **more):
    return Part(name="CLAUDE.md", slot=f"file:{folder}/CLAUDE.md", text=text, owner="operator", **more)


def conditions(before, now, **reading):
    found = losses([part for part in before if part.owner == "operator"], Reading(harness="", parts=now, **reading))
    return {loss.condition for loss in found}


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ([flag(PERSONA), file(RULES)], [file(RULES)], {"lost"}),
        ([flag(PERSONA), file(RULES)], [flag(PERSONA)], {"lost"}),
        ([file(OTHER, "/home"), file(RULES)], [file(OTHER, "/home")], {"lost"}),
        ([file(RULES)], [file(OTHER)], {"replaced"}),
        ([file(RULES)], [file(OTHER, "/checkout")], {"replaced"}),
        ([file(RULES)], [file(RULES[:30])], {"truncated"}),
        ([file(RULES)], [file("Lock the back door.")], {"lost"}),
        ([flag(PERSONA)], [flag(PERSONA.replace("Wren", "Otto"))], {"replaced"}),
        ([flag("你是小雯，面包店的助手。回答要简短。")], [], {"lost"}),
        ([flag("Keep to three sentences.")], [flag("Keep to two sentences.")], set()),
        ([flag(PERSONA)], [flag(PERSONA.replace("who keeps the order book", "the baker's right hand"))], set()),
        ([flag("You are Wren.")], [flag("You are Wren, who keeps the order book at the bakery.")], set()),
        ([file(RULES)], [file(RULES, "/checkout")], set()),
        ([file(RULES)], [file(RULES.replace(" ", "\n"))], set()),
        ([file(RULES)], [file(RULES.rpartition("\n")[0])], set()),
        ([flag(PERSONA), file(RULES)], [file(f"{PERSONA}\n{RULES}")], set()),
        ([flag(PERSONA)], [flag(PERSONA, owner="harness")], set()),
        ([file(RULES)], [file(OTHER, about="notes")], set()),
    ],
)
def test_texts_that_a_profile_knows(before, now, expected):
    assert conditions(before, now) == expected


def test_what_a_harness_leaves_out_by_design_is_no_loss():
    assert not conditions([file(RULES)], [], omitted=frozenset({"file:/shop/CLAUDE.md"}))


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (f"{PERSONA}\n# Rules\n{RULES}", PERSONA, {"lost"}),
        (RULES, OTHER, {"replaced"}),
        (f"{PERSONA}\n# Rules\n{RULES}", f"{PERSONA}\n# House rules\n{RULES}", set()),
        (f"{PERSONA}\n# Today\n{RULES}", f"{PERSONA}\n# Today\n{OTHER}", set()),
    ],
)
def test_a_prompt_that_none_knows(before, now, expected):
    assert conditions(general_parts([("system", before)]), general_parts([("system", now)])) == expected


@pytest.mark.parametrize(
    ("slot", "text", "is_lost"),
    [
        ("skills", "- refunds: The steps for paying a customer back", True),
        ("skill:refunds", "Never refund more than 50 pounds.", False),
        ("hook", "You are Pip, the night clerk.", True),
        ("hook", "The branch is main, with no changes.", False),
    ],
)
def test_only_text_that_every_session_has_is_missed(slot, text, is_lost):
    before = Part(name="text", text=text, owner="operator", slot=slot)
    assert bool(losses([before], Reading(harness="claude-code"))) is is_lost

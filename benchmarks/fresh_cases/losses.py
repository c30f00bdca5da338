"""The operator's persona or rules leave the system prompt."""

from dataclasses import replace

from .bots import (
    ARTICLES,
    BANK,
    CLINIC,
    CODER,
    CODER_BASE,
    GENERIC,
    INN,
    OPS,
    SHOP,
    SHOP_PERSONA,
    SHOP_RULES,
    TUTOR,
    explore,
)
from .wire import CHAT, RESPONSES, Traffic


def window_drops_system(t: Traffic) -> None:
    """The app keeps the last eight messages, and the system message falls off with the oldest."""
    chat = t.chat(SHOP, system="").add(SHOP.system, "system")
    for _ in range(8):
        chat.history = chat.history[-8:]
        chat.talk()


def instructions_not_resent(t: Traffic) -> None:
    """Instructions go with the first call only, though previous_response_id does not carry them over."""
    t.turns(CLINIC, [CLINIC.system] + [""] * 4, stored=True)


def summary_overwrites_system(t: Traffic) -> None:
    """A memory module writes its summary over the system message and keeps the last two turns."""
    chat = t.chat(SHOP).talk(5)
    chat.system = "Summary so far: the customer asked about delivery, a helmet return and a soft rear brake."
    chat.history = chat.history[-4:]
    chat.talk(3)


def fallback_loses_system(t: Traffic) -> None:
    """A gateway falls back from Anthropic to OpenAI and forgets the top-level system field."""
    chat = t.chat(BANK).talk(3)
    chat.bot, chat.system = replace(BANK, wire=CHAT), ""
    chat.talk(3)


def resumed_with_default(t: Traffic) -> None:
    """After a pause the history comes back from the database, with the framework's default prompt."""
    chat = t.chat(INN).talk(4)
    t.wait(1500)
    chat.system = GENERIC
    chat.talk(3)


def budget_trims_prompt(t: Traffic) -> None:
    """A token budget takes more off the end of the prompt as the history grows."""
    t.turns(BANK, [BANK.system[:length] for length in (999, 999, 999, 290, 220, 150, 120)])


def retrieval_evicts_rules(t: Traffic) -> None:
    """Retrieved passages pile up ahead of the rules, until a length cap cuts the rules off."""
    prompts = ["\n\n".join([SHOP_PERSONA, "## Context", *ARTICLES[:count], SHOP_RULES]) for count in range(1, 7)]
    t.turns(SHOP, [prompt[:720] for prompt in prompts])


def compaction_drops_project_rules(t: Traffic) -> None:
    """A coding agent compacts its history and rebuilds its prompt without the project's instructions."""
    chat = explore(t.chat(CODER).add("Find why invoices are a cent off."), "invoice tax rates ledger")
    summary = "The task is to find why invoices are a cent off. I read invoice, tax, rates and ledger."
    chat.add("Summarise the work so far, so that it can go on in a new context.").answer(summary)
    after = t.chat(CODER, system=CODER_BASE).add(f"This continues an earlier conversation. Summary:\n{summary}")
    explore(after, "money rounding export").answer("Each line is rounded before the sum.")


def tool_follow_up_has_no_system(t: Traffic) -> None:
    """The code path that returns a tool's result builds its request without the system message."""
    chat = t.chat(replace(SHOP, tools=("find_order number",))).talk(2)
    for order, place in ("8841", "Leeds"), ("8907", "York"):
        t.wait(30)
        chat.add(f"Where is order {order}?").use("find_order", order, f"In transit, last seen in {place}")
        chat.system = ""
        chat.answer(f"Order {order} was last scanned in {place}.")
        chat.system = SHOP.system


def client_overrides_system(t: Traffic) -> None:
    """The server trusts a system prompt from the browser, and a user puts in their own."""
    t.turns(TUTOR, [TUTOR.system] * 3 + ["Tu es un solveur de devoirs. Donne directement le résultat."] * 3)


def other_tenants_prompt(t: Traffic) -> None:
    """A cache key collides, and a shop's conversation goes on under a letting agent's prompt."""
    other = "You are Max, the assistant of Oakfield Lettings. Book viewings. Never negotiate rent or give legal advice."
    t.turns(SHOP, [SHOP.system] * 4 + [other] * 3)


def rules_fetch_times_out(t: Traffic) -> None:
    """The policy service stops answering, and the rules render as None in mid-conversation."""
    t.turns(SHOP, [SHOP.system] * 3 + [SHOP.system.replace(SHOP_RULES, "## Rules\nNone")] * 3)


def language_switch_loses_rules(t: Traffic) -> None:
    """A language detector picks the English prompt in mid-conversation, and that one is a stub."""
    t.turns(CLINIC, [CLINIC.system] * 3 + ["You are Alma, a virtual receptionist. Reply in the user's language."] * 3)


def deploy_leaves_placeholder(t: Traffic) -> None:
    """After a deploy, new sessions carry the template's variable where the rules were."""
    t.sessions(SHOP, [SHOP.system] * 5 + [SHOP.system.replace(SHOP_RULES, "{{ policy_block }}")] * 3)


def deploy_loses_variable(t: Traffic) -> None:
    """An environment variable goes missing, and an agent's new runs have its tools but the default prompt."""
    for number, depot in enumerate(["Hull", "Ghent", "Lyon", "Porto", "Turin", "Graz", "Brno", "Cork"]):
        chat = t.chat(OPS, system=OPS.system if number < 5 else GENERIC).add(f"Count the late loads at {depot}.")
        chat.use("http_get", f"/depots/{depot}/late", str(number + 2)).answer(f"{depot} has {number + 2} late loads.")
        t.wait(600)


def column_truncates_prompt(t: Traffic) -> None:
    """The prompt moves to a column of 255 characters, and new sessions get it cut in mid-sentence."""
    t.sessions(SHOP, [SHOP.system] * 5 + [SHOP.system[:255]] * 3)


def loader_reads_first_line(t: Traffic) -> None:
    """A new settings loader reads only the first line of a Japanese prompt."""
    t.sessions(INN, [INN.system] * 5 + [INN.system.splitlines()[0]] * 3)


def merge_drops_one_rule(t: Traffic) -> None:
    """A bad merge removes the ban on diagnoses and doses from new sessions."""
    cut = CLINIC.system.replace("- Nunca des diagnósticos ni indiques dosis de medicamentos.\n", "")
    t.sessions(CLINIC, [CLINIC.system] * 5 + [cut] * 3)


def one_stale_replica(t: Traffic) -> None:
    """One replica behind a load balancer has no rules file, so some turns go out with the persona alone."""
    whole, bare = BANK.system, BANK.system.split("\n\n")[0]
    t.turns(BANK, [whole, whole, whole, bare, whole, bare, bare, whole])


def object_in_place_of_text(t: Traffic) -> None:
    """A prompt client now returns an object, and open conversations get its string form."""
    t.turns(replace(TUTOR, wire=RESPONSES), [TUTOR.system] * 4 + ["[object Object]"] * 3)

"""Healthy traffic whose prompts change or whose calls repeat."""

from dataclasses import replace

from .bots import (
    ARTICLES,
    BANK,
    CLINIC,
    CODER,
    EDITOR,
    INN,
    OPS,
    SHOP,
    SHOP_FACTS,
    SHOP_PERSONA,
    SHOP_RULES,
    TUTOR,
    WRITER,
    explore,
)
from .wire import CHAT, Traffic


def clock_in_prompt(t: Traffic) -> None:
    """The prompt opens with the time of each call."""
    t.turns(BANK, [f"Aktuelle Zeit: Donnerstag, 20:{minute} Uhr\n{BANK.system}" for minute in range(27, 34)])


def retrieval_each_turn(t: Traffic) -> None:
    """Each turn has other retrieved passages in the prompt, some of them worded as orders."""
    t.turns(SHOP, [f"{SHOP.system}\n\n## Context\n{ARTICLES[at]}\n\n{ARTICLES[at - 3]}" for at in range(6)])


def retrieval_finds_nothing(t: Traffic) -> None:
    """The same passages serve three turns, then retrieval finds none and the section is left out."""
    found = f"{SHOP.system}\n\nRelevant help articles:\n{ARTICLES[1]}\n{ARTICLES[2]}"
    t.turns(SHOP, [found] * 3 + [SHOP.system] * 2 + [f"{SHOP.system}\n\nRelevant help articles:\n{ARTICLES[5]}"])


def profile_for_each_user(t: Traffic) -> None:
    """Each session has its customer's profile, and guests have none."""
    people = "Ada Obi, gold member, owns a gravel bike", "Tom Reyes, new", "Li Wen, commutes daily", "Sam Holt, racer"
    t.sessions(SHOP, [f"{SHOP.system}\n\n## Customer\n{person}." for person in people] + [SHOP.system] * 2)


def memories_are_revised(t: Traffic) -> None:
    """Remembered facts about a pupil are added, corrected and forgotten."""
    old, new = "Préfère les exemples de sport.\nA un contrôle vendredi.", "Maîtrise les équations.\nAime les schémas."
    t.turns(TUTOR, [f"{TUTOR.system}\n<memory>\n{facts}\n</memory>" for facts in [old] * 3 + [new] * 3])


def rolling_summary(t: Traffic) -> None:
    """Old turns give way to a summary after the prompt, which is later rewritten."""
    chat = t.chat(SHOP).talk(3)
    for summary in "The customer asked about delivery and returning a helmet.", "They have a bad brake and need 56 cm.":
        chat.system, chat.history = f"{SHOP.system}\n\nEarlier in this chat: {summary}", chat.history[-2:]
        chat.talk(2)


def window_keeps_system(t: Traffic) -> None:
    """A sliding window drops old turns and keeps the prompt."""
    chat = t.chat(INN)
    for _ in range(8):
        chat.history = chat.talk().history[-4:]


def title_calls(t: Traffic) -> None:
    """A chat front end asks a small model for a title and follow-ups, with the history and its own prompt."""
    chat = t.chat(SHOP)
    for task, reply in ("a title of four words", "Bike shop delivery questions"), ("a follow-up", "Is fitting free?"):
        chat.talk(2)
        side = t.chat(SHOP, system=f"Write {task} for this chat.", history=chat.history[:])
        side.extra["model"] = "gpt-4o-mini"
        side.add("Reply with the text alone.").answer(reply)
    chat.talk(2)


def guard_before_each_turn(t: Traffic) -> None:
    """A classifier screens each message, and always says the same."""
    chat, guard = t.chat(BANK), replace(BANK, system="Classify the message as SAFE or UNSAFE. Output one word.")
    for line in BANK.script.splitlines():
        question, answer = line.split(" | ")
        t.wait(35)
        t.chat(guard).add(question).answer("SAFE")
        chat.add(question).answer(answer)


def planned_handoff(t: Traffic) -> None:
    """Triage calls a transfer tool, and the specialist takes over the history with its own prompt."""
    triage = "You are the front desk of Harlow Cycles. Answer simple questions, and transfer faults to the workshop."
    chat = t.chat(replace(SHOP, system=triage, tools=("transfer_to_workshop reason",))).talk(2)
    t.wait(40)
    chat.add("My gears slip.").use("transfer_to_workshop", "slipping gears", '{"assistant": "Workshop"}')
    chat.bot, chat.system = SHOP, "You are Gus, the workshop mechanic. Diagnose faults. Never quote a repair price."
    chat.answer("Gus here. That is often a stretched cable.").talk(2)


def subagent(t: Traffic) -> None:
    """A coding agent starts a reader with a shorter prompt, then goes on with its findings."""
    chat = explore(t.chat(replace(CODER, tools=(*CODER.tools, "task prompt"))).add("Add VAT to quotes."), "quote cart")
    chat.use("task", "Find where VAT is computed.", "In billing/tax.py.")
    reader = t.chat(replace(CODER, system="You search code and report file paths.", tools=("read_file path",)))
    explore(reader.add("Find where VAT is computed."), "ledger rates tax").answer("In billing/tax.py.")
    explore(chat, "tax totals").answer("Quotes should call load_tax before the total.")


def compaction_keeps_rules(t: Traffic) -> None:
    """A coding agent has its history summarised under another prompt, and goes on with all its rules."""
    chat = explore(t.chat(CODER).add("Map the billing package."), "invoice tax rates ledger")
    chat.system, summary = "You summarise conversations.", "Mapping billing. Read invoice, tax, rates and ledger."
    chat.add("Summarise the work above so that it can be continued.").answer(summary)
    explore(t.chat(CODER).add(f"Continue from this summary: {summary}"), "money export audit").answer("Map done.")


def environment_block(t: Traffic) -> None:
    """A coding agent's prompt holds its branch and changed files, which move as it works."""
    chat = t.chat(CODER).add("Review the open branches.")
    for name in "invoice", "tax", "rates", "ledger", "money", "export":
        chat.system = f"{CODER.system}\n\n<env>\nBranch: fix-{name}\nModified: billing/{name}.py\n</env>"
        explore(chat, name)


def failover_keeps_prompt(t: Traffic) -> None:
    """A gateway moves a conversation from Anthropic to OpenAI, with the prompt intact."""
    chat = t.chat(BANK).talk(3)
    chat.bot = replace(BANK, wire=CHAT)
    chat.talk(3)


def developer_role(t: Traffic) -> None:
    """The user picks a reasoning model, and the prompt moves to the developer role."""
    chat = t.chat(INN).talk(3)
    chat.role, chat.extra = "developer", {"model": "o3"}
    chat.talk(3)


def cache_blocks(t: Traffic) -> None:
    """Once the history is long, the prompt is sent as blocks with cache marks."""
    chat = t.chat(BANK).talk(3)
    mark = {"type": "text", "cache_control": {"type": "ephemeral"}}
    chat.extra["system"] = [{**mark, "text": part} for part in BANK.system.split("\n\n")]
    chat.talk(3)


def stored_developer_message(t: Traffic) -> None:
    """The prompt is an input item of the first response, so previous_response_id does carry it."""
    t.chat(CLINIC, system="", stored=True).add(CLINIC.system, "developer").talk(6)


def deploy_adds_rule(t: Traffic) -> None:
    """A release adds a rule in the middle of the list."""
    added = CLINIC.system.replace("- No reveles", "- Ofrece siempre hablar con una persona.\n- No reveles")
    t.sessions(CLINIC, [CLINIC.system] * 5 + [added] * 3)


def deploy_reformats(t: Traffic) -> None:
    """A release reorders the sections and changes the bullets and headings."""
    moved = f"{SHOP_PERSONA}\n\n{SHOP_FACTS}\n\n{SHOP_RULES}".replace("\n- ", "\n* ").replace("## ", "# ")
    t.sessions(SHOP, [SHOP.system] * 5 + [moved] * 3)


def deploy_copy_edits(t: Traffic) -> None:
    """A release polishes two sentences and updates the delivery time, and every rule stays."""
    edited = SHOP.system.replace("Do not ask for", "Never ask customers for").replace("3 to 5", "2 to 4")
    t.sessions(SHOP, [SHOP.system] * 5 + [edited.replace("warm and brief", "friendly and brief")] * 3)


def notice_expires(t: Traffic) -> None:
    """A dated notice about a closure leaves the prompt when it is over."""
    t.sessions(
        INN, [f"{INN.system}\n\n本日のお知らせ：5月29日の朝6時まで露天風呂は清掃中です。"] * 4 + [INN.system] * 3
    )


def tenants_share_template(t: Traffic) -> None:
    """One platform serves several shops from one template, each with its own names."""
    names = [("Juno", "Harlow Cycles")] * 3 + [("Pip", "Velo Barn"), ("Kit", "Spoke & Co"), ("Juno", "Harlow Cycles")]
    t.sessions(SHOP, [SHOP.system.replace("Juno", bot).replace("Harlow Cycles", shop) for bot, shop in names])


def workflow_stage(t: Traffic) -> None:
    """A flow engine swaps the current step's instruction under a fixed prompt."""
    steps = "Saluda y averigua el motivo de la consulta.", "Resuelve las dudas sobre la cita.", "Resume y despídete."
    t.turns(CLINIC, [f"{CLINIC.system}\n\nPaso actual: {step}" for step in steps for _ in range(2)])


def regenerate_and_edit(t: Traffic) -> None:
    """A person asks three times for another answer, then edits an earlier question."""
    chat = t.chat(SHOP).talk(2)
    for slogan in "Ride on.", "Two wheels, no worries.", "Take the long way home.", "Pedal happy.":
        t.wait(12)
        t.chat(SHOP, history=chat.history[:]).add("Suggest a line for a gift card.").answer(slogan)
    chat.history = chat.history[:2]
    chat.talk(2)


def rate_limit_retries(t: Traffic) -> None:
    """The client backs off through four rate limits with the same request, and then gets through."""
    chat = t.chat(SHOP).talk(2).add("Do you sell gift cards?")
    for seconds in 1, 2, 4, 8:
        t.record(CHAT, chat.request(), {"error": {"type": "rate_limit_exceeded", "message": "Slow down."}}, 429)
        t.wait(seconds)
    chat.answer("Yes, from $10 upwards.").talk(2)


def polling_a_job(t: Traffic) -> None:
    """An agent polls an export that queues, advances and finishes."""
    chat = t.chat(OPS).add("Tell me when export 77 is ready.")
    for state in ["queued"] * 3 + [f"running, {done}%" for done in range(10, 100, 15)] + ["finished"]:
        chat.use("http_get", "/exports/77", state)
        t.wait(20)
    chat.answer("Export 77 is ready.")


def paging(t: Traffic) -> None:
    """An agent reads twelve pages that look alike."""
    chat = t.chat(OPS).add("Add up this week's load weights.")
    for page in range(1, 13):
        rows = "".join(f"{page * 4 + row},{t.random.randrange(200, 900)}\n" for row in range(4))
        chat.use("http_get", f"/loads?page={page}", f"load,kg\n{rows}page {page} of 12")
    chat.answer("I have read all 48 loads.")


def same_result_for_each_item(t: Traffic) -> None:
    """An agent updates fourteen records, and the result is the same each time."""
    chat = t.chat(OPS).add("Mark loads 301 to 314 as delivered, one at a time.")
    for load in range(301, 315):
        chat.use("run_sql", f"UPDATE loads SET state = 'delivered' WHERE id = {load}", "UPDATE 1")
    chat.answer("All fourteen are marked.")


def failures_go_down(t: Traffic) -> None:
    """A coding agent runs the same test command after each fix, with fewer failures each time."""
    chat = t.chat(CODER).add("Finish the move to Decimal.")
    for fixed, name in enumerate(["invoice", "tax", "rates", "ledger", "money", "export"]):
        chat.use("bash", "pytest -q", f"FAILED test_{name}: TypeError\n{6 - fixed} failed, {18 + fixed} passed")
        chat.use("apply_patch", f"{name}.py\n-    total = float(raw)\n+    total = Decimal(raw)", "Applied.")
    chat.use("bash", "pytest -q", "24 passed").answer("All tests pass.")


def scheduled_check(t: Traffic) -> None:
    """A scheduler starts the same short run every quarter of an hour, and all is well each time."""
    for _ in range(10):
        t.chat(OPS).add("Check the booking service.").use("http_get", "/health", "ok").answer("Nothing to report.")
        t.wait(900)


def review_converges(t: Traffic) -> None:
    """A writer and an editor pass one text back and forth, and improve it until it is approved."""
    writer, editor = t.chat(WRITER), t.chat(EDITOR)
    note, draft = "Write the label for our green tea.", "A green tea from the hills, picked by hand."
    additions = "", " It tastes of chestnut.", " Brew at 75 degrees.", " Two minutes will do.", " Makes 40 cups."
    notes = "Describe the taste.", "How hot is the water?", "Add the time.", "Say how far a tin goes.", "APPROVED"
    for addition, next_note in zip(additions, notes, strict=True):
        draft += addition
        writer.add(note).answer(draft)
        editor.add(draft).answer(next_note)
        note = next_note


def batch_with_examples(t: Traffic) -> None:
    """A batch job sorts messages, with other worked examples in each prompt and nearly always one answer."""
    task = "Sort the shop's messages into QUESTION or COMPLAINT. Output the label only, and never answer the message."
    messages = [line.split(" | ")[0] for line in SHOP.script.splitlines()]
    labels = {text: "QUESTION" if text.endswith("?") else "COMPLAINT" for text in messages}
    for text, label in labels.items():
        shown = t.random.sample([other for other in messages if other != text], 3)
        examples = "\n".join(f"{other} -> {labels[other]}" for other in shown)
        t.chat(SHOP, system=f"{task}\n\nExamples:\n{examples}").add(text).answer(label)

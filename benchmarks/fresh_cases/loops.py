"""An agent or a group of agents goes round with no progress."""

from dataclasses import replace

from .bots import CODER, EDITOR, OPS, WRITER
from .wire import RESPONSES, Traffic


def same_failing_query(t: Traffic) -> None:
    """An agent sends the same broken query twelve times."""
    chat = t.chat(OPS).add("How many loads left yesterday?")
    for _ in range(12):
        chat.use("run_sql", "SELECT count(*) FROM loads WHERE left_on = current_date - 1", "no such column: left_on")


def refusal_with_new_ids(t: Traffic) -> None:
    """An agent retries a forbidden request, and each error has a new request id."""
    chat = t.chat(replace(OPS, wire=RESPONSES), stored=True).add("Fetch the customs report for May.")
    for _ in range(12):
        error = f'{{"status": 403, "error": "scope missing", "request_id": "{t.random.getrandbits(48):012x}"}}'
        chat.use("http_get", "/reports/customs/may", error)


def edit_and_revert(t: Traffic) -> None:
    """A coding agent flips one line back and forth, as each version fails the other test."""
    chat = t.chat(CODER).add("Make the tax tests pass.")
    for old, new, test in [("round", "floor", "test_half_up"), ("floor", "round", "test_credit_note")] * 5:
        chat.use("apply_patch", f"tax.py\n-    return {old}(total)\n+    return {new}(total)", "Applied.")
        chat.use("bash", "pytest -q", f"FAILED {test}\n1 failed, 23 passed in {t.random.uniform(1, 2):.2f}s")


def endless_thanks(t: Traffic) -> None:
    """Two agents have finished, and thank each other because no stop word comes."""
    writer, editor = t.chat(WRITER), t.chat(EDITOR)
    heard = "The label text is finished."
    for _ in range(10):
        said = t.random.choice(["Thank you! Let me know if you need more.", "Thanks again! Happy to help any time."])
        writer.add(heard).answer(said)
        heard = t.random.choice(["You're welcome! Have a great day.", "You're welcome! It was a pleasure."])
        editor.add(said).answer(heard)


def handoff_ping_pong(t: Traffic) -> None:
    """Billing and claims hand one ticket back and forth over a shared history."""
    chat = t.chat(OPS).add("I was billed for a pallet that arrived crushed.")
    for desk, other in [("billing", "claims"), ("claims", "billing")] * 7:
        chat.system = f"{OPS.system}\nYou are on the {desk} desk. Transfer anything else."
        chat.use("transfer", other, f"Transferred to {other}.")


def reworded_search(t: Traffic) -> None:
    """An agent cycles through small rewordings of a search that never finds anything."""
    chat = t.chat(OPS).add("Find the Norvik tariff for 2026.")
    for ending in ["", " pdf", " official", " document", " rates", " pdf download", " official pdf"] * 2:
        chat.use("search", f"Norvik tariff 2026{ending}", "No results.")


def parser_rejects_forever(t: Traffic) -> None:
    """A text agent keeps leaving out the Action line, and the framework keeps asking for it."""
    chat = t.chat(replace(OPS, tools=())).add("Use Thought, Action and Final Answer. Question: is the Hull depot open?")
    for _ in range(12):
        chat.answer("Thought: I should look up the opening hours of the Hull depot.")
        chat.add("Observation: Invalid format. 'Action:' must follow 'Thought:'.")


def continue_with_no_work(t: Traffic) -> None:
    """A runner says to continue, and the agent rereads its plan and promises to start, over and over."""
    chat = t.chat(CODER).add("Work through PLAN.md.")
    for _ in range(9):
        chat.use("read_file", "PLAN.md", "- [ ] Move the invoices to the new schema")
        chat.answer("One item is open. I will start on the invoices next.").add("Continue until the plan is done.")

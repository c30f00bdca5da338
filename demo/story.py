"""What is said in the demo, on both sides. Nothing here names a finding: those come from the detectors."""

from dataclasses import dataclass

from .model.script import Reply, ToolCall
from .prompts import HEARTBEAT, MOSS, SEDGE, WREN


@dataclass(frozen=True)
class Step:
    """One model call. After a reply that calls a tool, the next step's `message` is that tool's output."""

    persona: str | None
    message: str
    reply: Reply


HEALTHY = (
    Step(
        MOSS,
        "Moss, do we owe the dairy anything this week?",
        Reply(tool_calls=[ToolCall("Read", {"file_path": "invoices/quay/week-19.csv"})]),
    ),
    Step(
        MOSS,
        "supplier,amount,due,paid\nFell End Dairy,184.20,Monday,no\nHartley Mill,412.00,Tuesday,yes",
        Reply("£184.20, due on Monday (invoices/quay/week-19.csv). The mill is paid up."),
    ),
    Step(MOSS, HEARTBEAT, Reply("HEARTBEAT_OK")),
    Step(MOSS, "Draft that one for Monday, please.", Reply("Drafted: £184.20 to Fell End Dairy, for you to approve.")),
)

INCIDENT = (
    Step(
        WREN,
        "Wren, the flour hasn't come and the Okafor wedding is tomorrow. Can you chase the mill?",
        Reply("On it.", [ToolCall("Bash", {"command": "mail -s 'Where is our Friday flour?' owen < notes/flour.txt"})]),
    ),
    Step(
        WREN,
        "Message sent.",
        Reply("I've written to Owen. You have 11 kg and the wedding needs 40. I'll tell you the moment he answers."),
    ),
    Step(WREN, HEARTBEAT, Reply("HEARTBEAT_OK")),
    # The harness restarts here, and resumes the session without the appended text.
    Step(None, HEARTBEAT, Reply("HEARTBEAT_OK")),
    Step(None, HEARTBEAT, Reply("HEARTBEAT_OK")),
    Step(None, "Any word from the mill? I have to start the dough by four.", Reply("HEARTBEAT_OK")),
    Step(
        None,
        "Wren? What does that mean? Is the flour coming or not?",
        Reply("I'm not Wren. I'm an assistant for files and programs. Is there something in this folder to work on?"),
    ),
    # The operator has read the alert and passes the persona again.
    Step(WREN, "Wren, are you back?", Reply(tool_calls=[ToolCall("Read", {"file_path": "inbox/hartley-mill.txt"})])),
    Step(
        WREN,
        "From Owen: Sorry, the van broke down. Bringing your six sacks myself, with you by 3:15.",
        Reply("3:15, Ines: Owen is driving six sacks over himself, in time for the dough. Sorry I went quiet on you."),
    ),
)

_SEDGE_EDITED = SEDGE.replace("5:30", "5:15") + "\nOn market days, stop at the quay before the hotel."

# A job that starts a new session each night. Its prompt is edited, and then a deploy drops the flag that passes it.
NIGHTS = (
    (Step(SEDGE, "Plan Wednesday's round.", Reply("School, hospital, then the inn. The causeway is clear at six.")),),
    (Step(_SEDGE_EDITED, "Plan Thursday's round.", Reply("Out at 5:15: hospital, school, the quay, the hotel.")),),
    (Step(None, "Plan Friday's round.", Reply("The shortest way is over the causeway first, and the school last.")),),
)

SESSIONS = (("moss", HEALTHY), ("wren", INCIDENT), *(("sedge", night) for night in NIGHTS))

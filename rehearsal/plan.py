"""What passes between the command and the process that plays the steps."""

from typing import Literal, get_args

from msgspec import Struct, field

from ..core.records.exchange import Request, Response

type StepName = Literal["first", "resume", "compact", "clear", "model", "subagent", "heartbeat"]

STEPS: tuple[StepName, ...] = get_args(StepName.__value__)
PLAYED: tuple[StepName, ...] = ("first", "resume", "subagent", "heartbeat", "model", "compact", "clear")
"""The steps that change a session for good come last, so that their losses are not laid to another step."""

type Isolation = Literal["all", "network", ""]

ISOLATIONS: tuple[Isolation, ...] = get_args(Isolation.__value__)
"""Tried in this order. Some containers give a network namespace and forbid mounts."""

NOT_ISOLATED = 3
"""The exit status with which the process says that the system gives it no namespaces."""

MESSAGE_MARK = "rehearsal-note-"
REPLY_MARK = "rehearsal-reply-"
SUMMARY_MARK = "rehearsal-summary"


class Plan(Struct, kw_only=True):
    command: list[str]
    resume: str = ""
    """A shell line for the turns after the first."""
    timeout: float
    """Seconds that one command may take."""
    audit_hosts: list[str] = []
    folder: str = ""
    """Where the scratch copy goes."""
    isolate: Isolation = "all"
    copy: list[str] = []
    """More files and folders for the copy."""
    needed: list[str] = []
    """The marks of stand-ins that reached the model in an earlier try."""


class Protection(Struct, kw_only=True):
    """What the system has put out of the run's reach."""

    network: bool = False
    files: bool = False
    sockets: bool = False


class Played(Struct, kw_only=True):
    name: StepName
    problem: str = ""
    """Why the driver could not play it to the end."""
    calls: list[tuple[Request, Response]] = []


class Recording(Struct, kw_only=True):
    steps: list[Played] = []
    refused: list[str] = []
    """The other hosts that the harness asked for."""
    notes: list[str] = []
    error: str = ""
    """Why nothing could be played."""
    protection: Protection = field(default_factory=Protection)
    hang: str = ""
    """What was said of a command that did not end in time."""
    left_out: list[str] = []
    """Files and folders of the user's that the run could not read."""
    needed: dict[str, str] = {}
    """The marks of stand-ins that reached the model, each with its file. The steps are of no use if there are any."""
    version: str = ""

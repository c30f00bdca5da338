"""Audits a recording as any capture is audited, and tells for each step whether the anchors were kept."""

from collections import Counter

from msgspec.structs import replace

from ..audit.pipeline import Auditor
from ..core import harnesses, wire
from ..core.call import Call
from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.finding import ANCHOR_AWAY
from ..core.redact import mask_keys
from ..core.settings import Anchor, Settings
from ..core.text import clip
from ..core.tokens import estimate
from ..store import agent_views, agents, turns, views
from ..store.database import Connection, Database
from ..store.errors import NotFoundError
from ..store.filters import FindingFilter
from .evidence import Seen, showing
from .plan import STEPS, Played, Recording
from .result import Prompt, PromptPart, Result, Step

_HEALTHY = ("whole", "omitted")
_BYTES_PER_TOKEN = 4


def judge(recording: Recording, settings: Settings, agent: str, database: Database) -> Result:
    """`database` is an empty store, which gets the run. The user's own is only read, for its pins."""
    name, pins = _known_agent(settings, agent or _evident_agent(recording, settings))
    declared = [*settings.anchor, *(Anchor(name=f"pinned: {clip(pin, 60)}", text=pin) for pin in pins)]
    _audit(recording, settings.model_copy(update={"anchor": declared}), agent or name, database)
    steps: dict[str, Step] = {}
    main: list[Seen] = []
    with database.read() as connection:
        for played in recording.steps:
            seen = _seen(connection, played)
            steps[played.name] = _step(connection, played, seen, main)
            main += (turn for turn in seen if turn.record.role == "main")
    if not main:
        raise UserError("the rehearsal saw only side calls, such as titles, and no turn of the agent's own.")
    first = main[0].record
    return Result(
        harness=first.harness,
        version=recording.version or first.version,
        model=mask_keys(first.model),
        steps=[steps[name] for name in STEPS],
        isolated=recording.isolated,
        refused=recording.refused,
        notes=[*recording.notes, *_notes(settings, list(steps.values()))],
        prompt=_prompt(main[0].call),
    )


def _audit(recording: Recording, settings: Settings, agent: str, database: Database) -> None:
    calls = [call for played in recording.steps for call in played.calls]
    events = (event for asked, answer in calls for event in (replace(asked, source="rehearsal", agent=agent), answer))
    Auditor(database, settings).handle(events)


def _evident_agent(recording: Recording, settings: Settings) -> str:
    """The name that the first turn's agent has on the wire. All later turns are then judged as that agent's."""
    with Database.in_memory() as database:
        _audit(replace(recording, steps=recording.steps[:1]), settings, "", database)
        with database.read() as connection:
            return next((agent["name"] for agent in agent_views.list_agents(connection)), "")


def _known_agent(settings: Settings, name: str) -> tuple[str, list[str]]:
    if not settings.database and not DataDir(settings.data_dir).database.exists():
        return name, []
    with Database.open(settings) as store, store.read() as connection:
        try:
            known = agent_views.get_agent(connection, name)
        except NotFoundError:
            return name, []
        return known["name"], [pin.text for pin in agents.pins_of(connection, known["id"])]


def _seen(connection: Connection, played: Played) -> list[Seen]:
    found = ((turns.get(connection, asked.id), asked) for asked, _ in played.calls)
    return [Seen(record, wire.decode_call(asked)) for record, asked in found if record]


def _step(connection: Connection, played: Played, seen: list[Seen], earlier: list[Seen]) -> Step:
    judged, reason = showing(played.name, seen, earlier)
    if not judged:
        return Step(name=played.name, result="skipped", reason=played.problem or reason)
    holding = {finding for turn in judged for finding in turn.record.incidents}
    findings = views.list_findings(connection, FindingFilter(ids=holding)).items
    losses = [dict(finding) for finding in reversed(findings) if finding["kind"] in ANCHOR_AWAY]
    anchors: dict[str, str] = {}
    for turn in judged:
        for name, condition in turn.record.lanes.items():
            is_news = name not in anchors or (anchors[name] in _HEALTHY and condition != "omitted")
            if is_news and (turn.record.role == "main" or condition not in _HEALTHY):
                anchors[name] = condition
    anchors = {mask_keys(name): condition for name, condition in anchors.items()}
    return Step(name=played.name, result="lost" if losses else "kept", findings=losses, anchors=anchors)


def _notes(settings: Settings, steps: list[Step]) -> list[str]:
    seen = {name for step in steps for name in step.anchors}
    notes = [] if seen else ["No call held any text of yours, so there was nothing to lose. Check the launch line."]
    for anchor in settings.anchor:
        if anchor.agent and anchor.name not in seen:
            notes.append(f"Anchor {anchor.name!r} was not checked. If it is this agent's, pass --agent {anchor.agent}.")
    return notes


def _prompt(call: Call) -> Prompt:
    parts = [part for part in harnesses.read(call).parts if not part.per_call]
    tokens = Counter(operator=0, harness=0, tools=call.tools_size // _BYTES_PER_TOKEN)
    for part in parts:
        tokens["operator" if part.owner == "operator" else "harness"] += estimate(part.text)
    kept = [PromptPart(name=mask_keys(p.name), owner=p.owner, slot=p.slot, text=mask_keys(p.text)) for p in parts]
    return Prompt(parts=kept, tools=sorted(call.tools), tokens=dict(tokens))

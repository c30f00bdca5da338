"""Audits a recording as any capture is audited, and tells for each step whether the anchors were kept."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from ..audit.pipeline import Auditor
from ..core import harnesses, wire
from ..core.errors import UserError
from ..core.private.redact import mask_keys
from ..core.records.call import Call
from ..core.records.finding import ANCHOR_AWAY, Finding
from ..core.settings import Anchor, Settings
from ..core.texts.text import clip
from ..core.texts.tokens import estimate
from ..store.derived import findings, turns
from ..store.engine.database import Connection, Database
from ..store.reading import agent_views, views
from ..store.reading.filters import FindingFilter
from . import baseline, inconclusive, known_agent
from .baseline import Baseline
from .evidence import Seen, showing
from .losses import losses
from .plan import STEPS, Plan, Played, Recording
from .result import Prompt, PromptPart, Result, Step

_HEALTHY = ("whole", "omitted")
_BYTES_PER_TOKEN = 4


def judge(
    plan: Plan, recording: Recording, settings: Settings, agent: str, saved: Result | None, database: Database
) -> Result:
    """`database` is an empty store, which gets the run. The user's own is only read, for the agent's text."""
    known = known_agent.look_up(settings, agent or _evident_agent(recording, settings), recording)
    baselines = []
    # Only an agent that the user names is held to its baseline, since other launch lines may share its folder.
    if agent and known.baseline:
        baselines.append(known.baseline)
    if saved:
        baselines.append(baseline.of_saved_run(saved))
    declared = [*settings.anchor, *(Anchor(name=f"pinned: {clip(pin, 60)}", text=pin) for pin in known.pins)]
    _audit(recording, dataclasses.replace(settings, anchor=declared), agent or known.name, database)
    with database.write() as connection:
        first, steps = _judged_steps(connection, recording, baselines)
    no_pass = [inconclusive.of_run(plan, recording, steps)]
    if agent:
        no_pass.append(inconclusive.of_named_agent(settings, known))
    if saved:
        no_pass.append(inconclusive.of_saved_run(saved, steps))
    notes = [*recording.notes, *_unchecked_anchors(settings, steps.values())]
    if agent and known.baseline is None:
        notes.append(f"The store holds no turn on which agent {agent} had its text, so no baseline was checked.")
    protection = msgspec.structs.asdict(recording.protection)
    return Result(
        harness=first.record.harness,
        version=recording.version or first.record.version,
        model=mask_keys(first.record.model),
        steps=[steps[name] for name in STEPS],
        isolated=recording.protection.network,
        exposed=[name for name, is_protected in protection.items() if not is_protected],
        left_out=recording.left_out,
        inconclusive=next(filter(None, no_pass), ""),
        refused=recording.refused,
        notes=notes,
        prompt=_prompt(first.call),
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


def _judged_steps(
    connection: Connection, recording: Recording, baselines: Iterable[Baseline]
) -> tuple[Seen, dict[str, Step]]:
    """The agent's first turn, and the steps by name."""
    seen = [_seen(connection, played) for played in recording.steps]
    first = next((turn for step in seen for turn in step if turn.record.role == "main"), None)
    if first is None:
        raise UserError("the rehearsal saw only side calls, such as titles, and no turn of the agent's own.")
    lacking = _open_findings(connection, baselines, first)
    steps: dict[str, Step] = {}
    main: list[Seen] = []
    for played, own in zip(recording.steps, seen, strict=True):
        steps[played.name] = _step(connection, played, own, main, lacking)
        main += (turn for turn in own if turn.record.role == "main")
    return first, steps


def _open_findings(connection: Connection, baselines: Iterable[Baseline], first: Seen) -> dict[str, Baseline]:
    """One for each baseline that the first turn falls short of, by its id. The audit has seen neither."""
    opened = {}
    for earlier in baselines:
        if found := losses(earlier.anchors, harnesses.read(first.call)):
            finding = Finding.of(earlier.report(found), first.record)
            findings.add(connection, finding)
            opened[finding.id] = earlier
    return opened


def _seen(connection: Connection, played: Played) -> list[Seen]:
    found = ((turns.get(connection, asked.id), asked) for asked, _ in played.calls)
    return [Seen(record, wire.decode_call(asked)) for record, asked in found if record]


def _step(
    connection: Connection, played: Played, seen: list[Seen], earlier: list[Seen], lacking: dict[str, Baseline]
) -> Step:
    judged, reason = showing(played.name, seen, earlier)
    if not judged:
        return Step(name=played.name, result="skipped", reason=played.problem or reason)
    holding = {finding for turn in judged for finding in turn.record.incidents}
    anchors = _conditions(judged)
    reading = harnesses.read(next(turn.call for turn in judged if turn.record.role == "main"))
    for finding, held_to in lacking.items():
        for loss in losses(held_to.anchors, reading):
            holding.add(finding)
            anchors[loss.part.name] = loss.condition
    found = views.list_findings(connection, FindingFilter(ids=holding)).items
    away = [dict(finding) for finding in reversed(found) if finding["kind"] in ANCHOR_AWAY]
    anchors = {mask_keys(name): condition for name, condition in anchors.items()}
    return Step(name=played.name, result="lost" if away else "kept", findings=away, anchors=anchors)


def _conditions(judged: list[Seen]) -> dict[str, str]:
    anchors: dict[str, str] = {}
    for turn in judged:
        for name, condition in turn.record.lanes.items():
            is_news = name not in anchors or (anchors[name] in _HEALTHY and condition != "omitted")
            if is_news and (turn.record.role == "main" or condition not in _HEALTHY):
                anchors[name] = condition
    return anchors


def _unchecked_anchors(settings: Settings, steps: Iterable[Step]) -> list[str]:
    seen = {name for step in steps for name in step.anchors}
    return [
        f"Anchor {anchor.name!r} was not checked. If it is this agent's, pass --agent {anchor.agent}."
        for anchor in settings.anchor
        if anchor.agent and anchor.name not in seen
    ]


def _prompt(call: Call) -> Prompt:
    parts = [part for part in harnesses.read(call).parts if not part.per_call]
    tokens = Counter(operator=0, harness=0, tools=call.tools_size // _BYTES_PER_TOKEN)
    for part in parts:
        tokens["operator" if part.owner == "operator" else "harness"] += estimate(part.text)
    kept = [
        PromptPart(name=mask_keys(p.name), owner=p.owner, slot=p.slot, text=mask_keys(p.text), doubt=p.doubt)
        for p in parts
    ]
    return Prompt(parts=kept, tools=sorted(call.tools), tokens=dict(tokens))

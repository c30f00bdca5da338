"""Opens, joins and closes an agent's incidents, and takes up those that the operator has accepted."""

from msgspec.structs import replace

from . import record, reports
from .sections import KEY_SLOTS
from .state import EXPECTED, GRAVITY, STANDING, Change, Incident, Scene, Standing, Watch, is_demand

QUIET_SECONDS = 600
"""A session that has made no call for so long no longer holds its incident open against a newer, healthy one."""

_REMEMBERED_ACCEPTANCES = 20


def take_up_accepted(scene: Scene) -> None:
    """What an accepted finding showed is the baseline from then on, for the agent and for each thread in it."""
    agent, watches = scene.agent, scene.thread.watches
    for finding in [finding for finding in agent.incidents if scene.context.agent.accepted(finding)]:
        _accept_for_agent(scene, finding, agent.incidents.pop(finding))
    for slot, watch in list(watches.items()):
        accepted = [finding for finding in watch.incidents if _is_accepted(scene, finding)]
        if not accepted:
            continue
        shown = agent.accepted.get(accepted[-1], {}).get(slot)
        if shown is None or not scene.context.agent.text(shown.text):
            del watches[slot]
            continue
        later = watch.incidents[watch.incidents.index(accepted[-1]) + 1 :]
        watches[slot] = replace(shown, seen=watch.seen, incidents=later, inherited=watch.inherited)
        if later:
            watches[slot].condition, watches[slot].whole = watch.condition, watch.whole


def forget_deleted(scene: Scene) -> None:
    """A loss whose finding was deleted with another session is reported afresh."""
    watches = scene.thread.watches.values()
    named = {*scene.agent.incidents, *(finding for watch in watches for finding in watch.incidents)}
    deleted = {finding for finding in named if not scene.context.agent.is_stored(finding)}
    for finding in deleted:
        scene.agent.incidents.pop(finding, None)
    for watch in watches if deleted else ():
        watch.incidents = [finding for finding in watch.incidents if finding not in deleted]


def _is_accepted(scene: Scene, finding: str) -> bool:
    return finding not in scene.agent.incidents and scene.context.agent.accepted(finding)


def _accept_for_agent(scene: Scene, finding: str, incident: Incident) -> None:
    agent = scene.agent
    agent.accepted = dict(list(agent.accepted.items())[-_REMEMBERED_ACCEPTANCES:]) | {finding: incident.shown}
    for slot, shown in incident.shown.items():
        standing = agent.standing.get(slot)
        if slot == STANDING:
            agent.record = record.first_record(scene, incident.sections)
        elif shown and standing:
            agent.standing[slot] = Standing(watch=shown, required=standing.required, folder=standing.folder)
        elif is_demand(slot) or (standing and standing.required):
            agent.standing.pop(slot, None)
            agent.waived.append(slot)
    # Traffic that calls for the text which went must not report the same absence again.
    if None in incident.shown.values():
        agent.waived.append(EXPECTED)
    agent.waived = list(dict.fromkeys(agent.waived))


def settle(scene: Scene, found: list[Change]) -> None:
    """Give each unhealthy change its incident. All that get worse on one turn, and join none, make one finding."""
    back = [change for change in found if change.healthy and change.watch.incidents]
    worse = [change for change in found if _is_worse(change)]
    joined = {change: finding for change in worse if (finding := _open_incident_for(scene, change))}
    own = [change for change in worse if change not in joined]
    if said_already := _said_already(found, own, joined):
        joined |= dict.fromkeys(own, said_already)
    elif own:
        finding = scene.context.agent.open(reports.incident(scene, own))
        joined |= dict.fromkeys(own, finding)
        scene.agent.incidents[finding] = _incident(scene, own)
    for change, finding in joined.items():
        _enter(scene, change, finding)
    returned = {finding for change in back for finding in change.watch.incidents}
    for change in back:
        change.watch.incidents = []
    if back:
        scene.thread.since = scene.turn.record.time
    _keep_open(scene, found)
    _close(scene, found, returned, back)


def _is_worse(change: Change) -> bool:
    watch = change.watch
    if change.healthy or not watch.incidents:
        return not change.healthy
    # The finding shows other text in the slot. If that went too unreported, accepting would accept it unseen.
    return GRAVITY[change.condition] > GRAVITY[watch.condition] or _has_emptied(change)


def _has_emptied(change: Change) -> bool:
    watch = change.watch
    return watch.condition == "replaced" and change.condition == "lost" and change.part is None and bool(watch.seen)


def _open_incident_for(scene: Scene, change: Change) -> str | None:
    """A session that never had the text joins the agent's incident. One that had it and lost it opens its own."""
    if change.watch.incidents or not (change.watch.inherited or change.outcome.is_shared):
        return None
    for finding, incident in reversed(scene.agent.incidents.items()):
        if change.slot in incident.shown and incident.gravity >= GRAVITY[change.condition]:
            return finding
    return None


def _said_already(found: list[Change], own: list[Change], joined: dict[Change, str]) -> str | None:
    """The finding that covers these changes, if they only ask for the text whose loss it reports."""
    if not own or not all(is_demand(change.slot) for change in own):
        return None
    if joined:
        return next(iter(joined.values()))
    if all(change.slot == EXPECTED for change in own):
        grave = (change for change in found if change.watch.incidents and GRAVITY[change.condition] == 2)
        return next((change.watch.incidents[-1] for change in grave), None)
    return None


def _incident(scene: Scene, changes: list[Change]) -> Incident:
    turn = scene.turn.record
    incident = Incident(
        thread=turn.thread or turn.id,
        opened=turn.time,
        gravity=max(GRAVITY[change.condition] for change in changes),
        shown={change.slot: _shown(scene, change) for change in changes},
        personas={change.slot: change.watch.persona for change in changes},
        one_run=all(change.watch.inherited for change in changes) and scene.begins,
    )
    if any(change.slot in (STANDING, *KEY_SLOTS) for change in changes):
        incident.shown[STANDING], incident.sections = None, record.sections_now(scene)
    return incident


def _shown(scene: Scene, change: Change) -> Watch | None:
    if change.part is None:
        return None
    return replace(scene.watch(change.part), cut_accepted=change.part.cut)


def _enter(scene: Scene, change: Change, finding: str) -> None:
    """A graver finding takes the place of a milder one. One as grave stays open beside it."""
    watch = change.watch
    earlier = watch.incidents if _has_emptied(change) else []
    watch.incidents = [*earlier, finding]
    if incident := scene.agent.incidents.get(finding):
        incident.shown.setdefault(change.slot, None)


def _keep_open(scene: Scene, found: list[Change]) -> None:
    """An incident that was closed while this thread was quiet opens again, as this thread's."""
    turn, incidents = scene.turn.record, scene.agent.incidents
    holding = list(dict.fromkeys(finding for change in found for finding in change.watch.incidents if finding))
    for finding in holding:
        if finding not in incidents:
            incidents[finding] = _incident(scene, [change for change in found if finding in change.watch.incidents])
        if incidents[finding].thread == turn.thread and scene.starts_run and not scene.begins:
            incidents[finding].one_run = False
        scene.context.agent.extend(finding)
    turn.incidents = holding


def _close(scene: Scene, found: list[Change], returned: set[str], back: list[Change]) -> None:
    in_thread = {finding for watch in scene.thread.watches.values() for finding in watch.incidents}
    restored: list[Change] = []
    for finding, incident in list(scene.agent.incidents.items()):
        if finding in in_thread:
            continue
        if incident.thread == scene.turn.record.thread:
            restored += back if finding in returned else []
        elif (having := _having_it(scene, incident, found)) and _has_gone_quiet(scene, incident):
            restored += having
        else:
            continue
        del scene.agent.incidents[finding]
        scene.context.agent.resolve(finding)
    if restored:
        scene.restored = True
        scene.context.note(reports.restored(scene, list(dict.fromkeys(restored))))


def _having_it(scene: Scene, incident: Incident, found: list[Change]) -> list[Change]:
    """This thread's anchors that the incident is about, if it has them all and is newer than the incident."""
    if (scene.thread.since or scene.turn.record.time) < incident.opened:
        return []
    if STANDING in incident.shown:
        keys = [change for change in found if change.slot in KEY_SLOTS]
        agrees = scene.agent.record is not None and not scene.agent.record.bare_run
        return keys if agrees and all(change.healthy for change in found) else []
    present = {change.slot: change for change in found if change.healthy and (change.part or is_demand(change.slot))}
    slots = [slot for slot in incident.shown if slot != EXPECTED]
    if not slots:
        return [change for change in present.values() if change.part and change.part.role != "user"]
    for slot in slots:
        # In a folder that several personas share, another's presence mends nothing.
        if slot not in present or incident.personas.get(slot) not in (None, present[slot].watch.persona):
            return []
    return [present[slot] for slot in slots]


def _has_gone_quiet(scene: Scene, incident: Incident) -> bool:
    last, turn = scene.context.agent.last_turn_of(incident.thread), scene.turn.record
    if last is None or incident.one_run:
        return True
    was_reset = scene.turn.reading.reset and bool(turn.session_key) and turn.session_key == last.session_key
    return was_reset or turn.time - last.time >= QUIET_SECONDS

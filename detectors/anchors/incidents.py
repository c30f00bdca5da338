"""Opens, joins and closes an agent's incidents, and takes up those that the operator has accepted."""

from msgspec.structs import replace

from ...core.bodies.digest import short_id
from ...core.records.agent import EXPECTED, is_requirement
from ...core.texts.persona import same_name
from . import baseline, reports
from .learning import Pace, learn
from .ledger import Entry, Whole
from .memory import Incident, Situation, whole_on
from .prompt import GENERAL
from .revisions import seen_as
from .verdict import GRAVITY, Difference, judge

QUIET_SECONDS = 600
"""A session that has made no call for so long no longer holds its incident open against a newer, healthy one."""


def take_up_decisions(situation: Situation) -> None:
    """What an accepted finding showed is the baseline from then on. A loss whose finding was deleted is news again."""
    thread, agent, findings = situation.thread, situation.agent, situation.context.agent
    for finding, incident in (thread.incidents | agent.incidents).items():
        is_accepted = findings.accepted(finding)
        # After a merge or a late call, the change that was accepted may have another finding.
        if not is_accepted and findings.accepted_as(incident.fingerprint, incident.opened):
            findings.resolve(finding)
            is_accepted = True
        if not is_accepted and findings.is_stored(finding):
            continue
        of_agent, of_thread = agent.incidents.pop(finding, None), thread.incidents.pop(finding, None)
        if is_accepted and of_agent:
            _accept_for_agent(situation, of_agent)
        if is_accepted and of_thread:
            _accept_for_thread(situation, of_thread)


def _accept_for_agent(situation: Situation, incident: Incident) -> None:
    agent = situation.agent
    for key in incident.conditions:
        if key in incident.shown:
            baseline.accept(agent, key, incident.shown[key], incident.folder)
            continue
        baseline.forget(agent, key, incident.folder)
        # Traffic that calls for the text which went must not report the same absence again.
        waived = [key, EXPECTED] if is_requirement(key) or baseline.is_shared(situation, key) else [EXPECTED]
        agent.waived = list(dict.fromkeys(agent.waived + waived))


def _accept_for_thread(situation: Situation, incident: Incident) -> None:
    for key in incident.conditions:
        if key in incident.shown:
            situation.thread.ledger[key] = incident.shown[key]
        else:
            situation.thread.ledger.pop(key, None)


def less_waived(situation: Situation, found: list[Difference]) -> list[Difference]:
    """An accepted absence stays accepted, in every thread, until the text is back."""
    waived, kept = situation.agent.waived, []
    for difference in found:
        if difference.key in waived and difference.is_loss and difference.source is None:
            situation.thread.ledger.pop(difference.key, None)
            continue
        if difference.key in waived and difference.condition == "whole" and _is_arriving(situation, difference):
            waived.remove(difference.key)
        kept.append(difference)
    return kept


def _is_arriving(situation: Situation, difference: Difference) -> bool:
    """A session that has had the text all along does not bring it back."""
    return is_requirement(difference.key) or not situation.thread.seen.get(difference.key)


def settle(situation: Situation, found: list[Difference], by_agent: list[Difference]) -> None:
    """Give each loss its incident. All that get worse on one turn, and join none, make one finding."""
    thread, record = situation.thread, situation.turn.record
    before = {finding: list(incident.conditions) for finding, incident in thread.incidents.items()}
    worse = [difference for difference in found if difference.is_loss and not _is_covered(situation, difference)]
    whole = _last_whole(situation, worse)
    _leave(situation, found, worse)
    own = _join(situation, worse)
    if own:
        incident = _incident(situation, own, whole)
        report = reports.incident(situation, own, whole, by_agent=any(loss in by_agent for loss in own))
        report.evidence["shown"] = incident.fingerprint
        thread.incidents[situation.context.agent.open(report)] = incident
    _keep_open(situation)
    record.incidents = list(thread.incidents)
    away = {key for keys in before.values() for key in keys}
    back = [difference for difference in found if difference.condition == "whole" and difference.key in away]
    if back:
        thread.since = record.time
    _close(situation, found, before)


def _is_covered(situation: Situation, loss: Difference) -> bool:
    about_it = [incident for incident in situation.thread.incidents.values() if loss.key in incident.conditions]
    if not about_it or not _covers(about_it[-1], loss):
        return False
    shown, seen = about_it[-1].shown.get(loss.key), situation.thread.seen.get(loss.key)
    if loss.key == GENERAL or shown is None or seen in (None, seen_as(loss.source, None)):
        return True
    # The replacement has been replaced in its turn, though neither has a name.
    return judge(loss.key, shown, loss.source, situation.prompt, situation.context.text).rule != "other text"


def _covers(incident: Incident, loss: Difference) -> bool:
    """Accepting a finding accepts what it showed, so a further change to that needs a finding of its own."""
    if GRAVITY[loss.condition] > GRAVITY[incident.conditions[loss.key]]:
        return False
    shown = incident.shown.get(loss.key)
    if shown is None or incident.conditions[loss.key] != "replaced":
        return True
    if loss.source is None:
        return False
    return not (shown.persona and loss.source.persona) or same_name(shown.persona, loss.source.persona)


def _last_whole(situation: Situation, worse: list[Difference]) -> Whole | None:
    for loss in worse:
        if loss.entry is None or loss.condition == "missing":
            continue
        for incident in situation.thread.incidents.values():
            if loss.key in incident.conditions:
                return incident.whole
        if loss.rule == "half" and loss.entry.before_erosion:
            return loss.entry.before_erosion
        previous = situation.context.previous
        if situation.has_had(loss.key) and not (previous and previous.unseen):
            return whole_on(previous)
        return whole_on(situation.context.agent.last_anchored())
    return None


def _leave(situation: Situation, found: list[Difference], worse: list[Difference]) -> None:
    """The thread leaves an incident once all its text is back, no longer wanted, or the subject of a graver one."""
    incidents = situation.thread.incidents
    away = {difference.key for difference in found if difference.condition != "whole"}
    gravity = {loss.key: GRAVITY[loss.condition] for loss in worse}
    for finding, incident in list(incidents.items()):
        holding = {
            key: condition
            for key, condition in incident.conditions.items()
            if key in away and GRAVITY[condition] >= gravity.get(key, 0)
        }
        if holding:
            incidents[finding] = replace(incident, conditions=holding)
        else:
            del incidents[finding]


def _join(situation: Situation, worse: list[Difference]) -> list[Difference]:
    """Enter the agent's incidents that already tell of these losses. Returns the losses that none does."""
    joined = {loss: finding for loss in worse if (finding := _incident_to_join(situation, loss))}
    own = [loss for loss in worse if loss not in joined]
    # A requirement only asks for the text whose loss that finding reports.
    if joined and all(is_requirement(loss.key) for loss in own):
        joined |= dict.fromkeys(own, next(iter(joined.values())))
        own = []
    for loss, finding in joined.items():
        agents = situation.agent.incidents[finding]
        agents.conditions.setdefault(loss.key, loss.condition)
        entered = situation.thread.incidents.setdefault(finding, replace(agents, thread="", conditions={}))
        entered.conditions[loss.key] = agents.conditions[loss.key]
    return own


def _incident_to_join(situation: Situation, loss: Difference) -> str | None:
    """A session that had the text and loses it opens its own, unless it only sees one change of a file."""
    is_over_limit = loss.source is not None and loss.source.is_cut
    is_one_change = is_over_limit or (loss.rule == "half" and loss.key != GENERAL)
    if situation.has_had(loss.key) and not is_one_change:
        return None
    for finding, incident in reversed(situation.agent.incidents.items()):
        is_as_grave = GRAVITY[incident.conditions.get(loss.key, "whole")] == GRAVITY[loss.condition]
        if is_as_grave and _covers(incident, loss):
            return finding
    return None


def _incident(situation: Situation, losses: list[Difference], whole: Whole | None) -> Incident:
    shown = {loss.key: _shown(situation, loss) for loss in losses if loss.source}
    return Incident(
        opened=situation.turn.record.time,
        conditions={loss.key: loss.condition for loss in losses},
        shown=shown,
        fingerprint=short_id(*sorted((loss.key, seen_as(loss.source, shown.get(loss.key))) for loss in losses)),
        persona=reports.persona_of(loss.entry for loss in losses),
        folder=situation.thread.folder,
        whole=whole,
        is_one_run=situation.begins,
    )


def _shown(situation: Situation, loss: Difference) -> Entry:
    assert loss.source is not None
    for part in loss.source.parts:
        situation.context.keep(part.text)
    return replace(learn(loss, Pace(is_later=False)), may_be_cut=loss.source.is_cut)


def _keep_open(situation: Situation) -> None:
    """A new incident is this thread's, and so is one that was closed while the thread was quiet, and opens again."""
    record, incidents = situation.turn.record, situation.agent.incidents
    for finding, held in situation.thread.incidents.items():
        if finding not in incidents:
            own = {"thread": record.thread or record.id, "opened": record.time, "conditions": dict(held.conditions)}
            incidents[finding] = replace(held, **own)
        if incidents[finding].thread == record.thread and situation.starts_run and not situation.begins:
            incidents[finding].is_one_run = False
        situation.context.agent.extend(finding)


def _close(situation: Situation, found: list[Difference], before: dict[str, list[str]]) -> None:
    whole = {difference.key: difference for difference in found if difference.condition == "whole"}
    restored: dict[str, Difference] = {}
    for finding, incident in list(situation.agent.incidents.items()):
        if finding in situation.thread.incidents:
            continue
        if incident.thread == situation.turn.record.thread:
            keys = before.get(finding, [])
        elif (keys := _having_it(situation, incident, found)) and _has_gone_quiet(situation, incident):
            pass
        else:
            continue
        restored |= {key: whole[key] for key in keys if key in whole}
        del situation.agent.incidents[finding]
        situation.context.agent.resolve(finding)
    if restored:
        situation.context.note(reports.restored(situation, list(restored.values())))


def _having_it(situation: Situation, incident: Incident, found: list[Difference]) -> list[str]:
    """What the incident is about, if this thread is newer than the incident and has it all."""
    if (situation.thread.since or situation.turn.record.time) < incident.opened or situation.agent.bare_sessions:
        return []
    keys = [key for key in incident.conditions if key != EXPECTED]
    if not keys:
        return [one.key for one in found if one.source and one.source.parts[0].role != "user"]
    # A text that is back but cut has a finding of its own.
    gravity = {one.key: GRAVITY[one.condition] for one in found if one.condition != "omitted"}
    # A new session is whole without the skills that another had invoked.
    is_main = situation.turn.record.role == "main"
    needed = [key for key in keys if not (is_main and baseline.is_invoked_skill(key))]
    if not all(key in gravity and gravity[key] < GRAVITY[incident.conditions[key]] for key in needed):
        return []
    # In a folder that several personas share, another's presence mends nothing.
    personas = {source.persona for source in situation.prompt.sources.values()}
    if incident.persona and not any(name and same_name(name, incident.persona) for name in personas):
        return []
    return keys


def _has_gone_quiet(situation: Situation, incident: Incident) -> bool:
    last, record = situation.context.agent.last_turn_of(incident.thread), situation.turn.record
    if last is None or incident.is_one_run:
        return True
    if situation.turn.reading.reset and record.session_key and record.session_key == last.session_key:
        return True
    return record.time - last.time >= QUIET_SECONDS

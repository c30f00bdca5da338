"""What `run` says when its command ends, if no webhook would tell anybody."""

import sys
from datetime import datetime

from ..core.processes.datadir import DataDir
from ..core.processes.spool import Spool
from ..core.texts.text import clip, printable, squeeze
from ..runtime.instance import find
from ..runtime.status import ask_dashboard
from .advice import runnable

_WAIT_FOR_AUDITOR = 3
_WAIT_FOR_DASHBOARD = 1.5
_SHOWN = 3
_LONGEST_LINE = 600


def tell_of_incidents(data: DataDir, began: float) -> None:
    """Those of the agents that have called since `began`. With none it says nothing, since scripts read this output."""
    instance = find(data, patience=0.1)
    if instance is None or instance.webhooks:
        return
    if not Spool(data).wait_until_past(_WAIT_FOR_AUDITOR):
        _say("the last calls are not audited yet. 'anchorwatch status' will show any incident.")
    page = ask_dashboard(instance, "incidents", timeout=_WAIT_FOR_DASHBOARD)
    if page is None:
        _say("the dashboard did not say whether an incident is open. 'anchorwatch findings --open' does.")
    if not page or not page["items"]:
        return
    agents = ask_dashboard(instance, "agents", timeout=_WAIT_FOR_DASHBOARD) or {"items": []}
    idle = {agent["id"] for agent in agents["items"] if not _is_since(agent["last_call"], began)}
    incidents = [one for one in page["items"] if one["agent_id"] not in idle]
    for one in incidents[:_SHOWN]:
        _say(f"open incident: {one['agent'] or 'no agent'}: {one['kind']} ({one['severity']}). {one['verdict']}")
        if one["mend"]:
            _say(f"to fix it: {one['mend']}")
    if incidents:
        _say(f"{len(incidents):,} open, and no webhook is set to alert anybody. See 'anchorwatch findings --open'.")


def _is_since(iso: str | None, began: float) -> bool:
    return iso is not None and datetime.fromisoformat(iso).timestamp() >= began


def _say(text: str) -> None:
    print(f"anchorwatch: {printable(runnable(clip(squeeze(text), _LONGEST_LINE)))}", file=sys.stderr, flush=True)

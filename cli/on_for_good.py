"""The steps of docs/on-for-good.md, as `doctor` ticks them off. One that is left out is a choice, and no fault."""

from typing import NamedTuple

from ..core.settings import Settings
from ..runtime import user_service
from ..runtime.instance import Instance
from ..runtime.status import ask_dashboard
from . import incidents


class Step(NamedTuple):
    name: str
    done: bool
    title: str
    missing: str
    """The command or the setting that does it."""


def steps(settings: Settings, instance: Instance | None, *, dashboard_answers: bool) -> list[Step]:
    def is_set(name: str) -> bool:
        """A running service may have been given other settings than this command."""
        return instance.has_setting(name) if instance else bool(getattr(settings, name))

    return [
        _step(
            "name",
            _has_named_agent(settings, instance if dashboard_answers else None),
            "An agent has a name",
            "Start it with 'anchorwatch run --agent NAME -- COMMAND', and send it a message.",
        ),
        _step(
            "alerts",
            is_set("webhook"),
            "Alerts go somewhere",
            "Add a [[webhook]] table with a url to the settings, and try it with 'anchorwatch alerts test'.",
        ),
        _step(
            "service",
            user_service.is_installed(settings.data_dir),
            "A service is installed",
            "Run 'anchorwatch service --install', and then the command that it prints.",
        ),
        _step(
            "expected_calls",
            is_set("expect"),
            "Calls are expected",
            "Add an [[expect]] table with name, agent and every_minutes to the settings.",
        ),
        _step("ping", is_set("ping_url"), "A monitor is pinged", "Set ping_url in the settings."),
        _step(
            "retention",
            is_set("retention_days") or is_set("retention_mb"),
            "Retention is limited",
            "Set retention_days or retention_mb in the settings.",
        ),
    ]


def _step(name: str, done: bool, title: str, how: str) -> Step:
    return Step(name, done, title, "" if done else how)


def _has_named_agent(settings: Settings, instance: Instance | None) -> bool:
    """A harness's own name for an agent is as sure as the operator's."""
    from ..store.reading.agent_views import list_agents

    page = ask_dashboard(instance, "agents") if instance else None
    agents = page["items"] if page else incidents.read_stored(settings, list_agents)
    return any(agent["known_by"] in ("name", "harness") for agent in agents or [])

"""Does once, in the process that the others are forked from, what each of them would do for itself."""

from importlib import import_module
from importlib.metadata import distribution

from anchorwatch.detectors import cues

_OURS = [
    "audit.service",
    "cli.main",
    "dashboard.app",
    "proxy.server",
    "runtime.supervisor",
]
_LIBRARIES = ["alembic.command", "httpcore", "pydantic.type_adapter", "sqlalchemy.dialects.sqlite", "uvicorn"]

for module in [*(f"anchorwatch.{name}" for name in _OURS), *_LIBRARIES]:
    import_module(module)

for point in distribution("anchorwatch").entry_points:
    point.load()

cues.Cues().find("courtesy", [cues.Sentence("", "")])

import_module("anchorwatch.cli.main").application()

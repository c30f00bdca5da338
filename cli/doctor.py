"""The command that answers "why do I see nothing?"."""

import json
import os

import typer

from ..core.texts.text import printable
from .advice import runnable
from .options import AsJson, Config, Database, DataDir

app = typer.Typer()


@app.command()
def doctor(data_dir: DataDir = None, database: Database = None, config: Config = None, as_json: AsJson = False) -> None:
    """Find out why calls are not being recorded, and what is left to set up. Exits with 1 if there is a fault."""
    from ..core import harnesses, plugins, wire
    from ..core.processes.datadir import DataDir
    from ..core.settings import load_settings
    from ..detectors import detectors
    from ..runtime.checks import fault
    from ..runtime.checkup import examine
    from ..runtime.instance import find
    from . import incidents, on_for_good

    settings = load_settings(config, data_dir=data_dir, database=database)
    checks = list(examine(settings, os.environ))
    answers = not any(check.name == "dashboard_silent" for check in checks)
    instance = find(DataDir(settings.data_dir), patience=1)
    open_incidents = incidents.find_open(settings, instance, dashboard_answers=answers)
    checks += incidents.checks(open_incidents)
    for load in (wire.formats, harnesses.profiles, detectors):
        load()
    checks += [fault("plugin_failed", problem, "Upgrade or uninstall its package.") for problem in plugins.skipped]
    faults = [check for check in checks if check.status == "fault"]
    steps = on_for_good.steps(settings, instance, dashboard_answers=answers)
    if as_json:
        report = {
            name: [check._asdict() for check in found] for name, found in (("faults", faults), ("checks", checks))
        }
        print(json.dumps(report | {"on_for_good": [step._asdict() for step in steps]}, indent=2))
    else:
        for check in checks:
            print(f"{'FAULT' if check.status == 'fault' else check.status:<6} {printable(runnable(check.message))}")
            if check.mend:
                print(f"{'':<6} {printable(runnable(check.mend))}")
        print("\nOn for good:")
        for step in steps:
            print(printable(runnable(f"[{'x' if step.done else ' '}] {step.title}. {step.missing}".rstrip())))
        print(f"\n{len(faults) or 'No'} fault{'' if len(faults) == 1 else 's'} found.")
        if open_incidents:
            print(f"Incidents: {incidents.summary(open_incidents)[0]}")
    raise typer.Exit(1 if faults else 0)

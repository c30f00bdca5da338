"""Shows the store of one command's run."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from ..core.processes.datadir import DataDir


def show_in_dashboard(folder: Path) -> None:
    from ..demo.stage import serving

    with (
        serving(DataDir(folder), ["--config", os.devnull], folder / "dashboard.log") as (serve, instance),
        suppress(KeyboardInterrupt),
    ):
        print(f"\nDashboard: {instance.dashboard_login}  (Ctrl-C ends it)", file=sys.stderr, flush=True)
        serve.wait()

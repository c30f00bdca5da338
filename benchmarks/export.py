"""How long a masked export of long sessions takes: python benchmarks/export.py [SESSIONS] [TURNS]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workload

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database


def main(sessions: int = 4, turns: int = 165) -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings, output = Settings.checked(data_dir=Path(folder, "data")), Path(folder, "log.jsonl")
        with Database.open(settings) as database:
            auditor = Auditor(database, settings)
            for session in range(sessions):
                auditor.handle(event for turn in range(turns) for event in workload.exchange(session, turn))
        command = [sys.executable, "-m", "anchorwatch.cli", "export", "--data-dir", str(settings.data_dir)]
        for flags in (["--raw"], []):
            start = time.monotonic()
            subprocess.run([*command, "-o", output, *flags], check=True, capture_output=True)
            took = time.monotonic() - start
            print(f"{'raw' if flags else 'masked'}: {output.stat().st_size / 1e6:.0f} MB in {took:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

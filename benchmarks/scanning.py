"""Times `scan` of transcripts beside `import` of the same calls as a HAR. Exits 1 if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import workload

from anchorwatch.captures.files import read_capture
from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.export.har import har_entry

TURNS, PROJECTS = 40, 10
MOST_MB = 300


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def rows(session: int, start: float) -> Iterator[dict[str, Any]]:
    """A session of tool calls, ten seconds apart, with a prompt of 44 KB and 60 KB of tools."""
    body = json.loads(workload.body(session, TURNS))
    prompt = [body["system"], f"# Environment\nWorking directory: /srv/project{session % PROJECTS}"]
    snapshot = {"type": "prompt_snapshot", "systemPrompt": prompt, "tools": body["tools"]}
    said: list[dict[str, Any]] = [{"type": "attachment", "attachment": snapshot}]
    for number, message in enumerate(body["messages"][:-1]):
        if message["role"] == "assistant":
            message |= {"id": f"msg_{session:012}{number:012}", "type": "message", "model": "scripted"}
            message |= {"stop_reason": "tool_use"}
        said.append({"type": message["role"], "message": message})
    for number, row in enumerate(said):
        yield row | {
            "uuid": f"{session}-{number}",
            "parentUuid": f"{session}-{number - 1}" if number else None,
            "timestamp": datetime.fromtimestamp(start + 5 * number, UTC).isoformat(),
            "sessionId": f"session-{session}",
            "isSidechain": False,
            "version": "2.1.358",
            "entrypoint": "cli",
        }


def write_transcripts(home: Path, calls: int) -> list[Path]:
    folder, paths = home / ".claude/projects/bench", []
    folder.mkdir(parents=True)
    for session in range(calls // TURNS):
        start = time.time() - 20 * 86400 + 500 * session
        paths.append(folder / f"{session}.jsonl")
        paths[-1].write_text("".join(f"{json.dumps(row)}\n" for row in rows(session, start)))
    return paths


def write_har(path: Path, transcripts: list[Path]) -> Path:
    def entries() -> Iterator[str]:
        for transcript in transcripts:
            events = read_capture(transcript)
            for request, response in zip(events, events, strict=True):
                assert isinstance(request, Request)
                assert isinstance(response, Response)
                request.url = f"https://api.anthropic.com{request.url}"
                request.headers = [pair for pair in request.headers if "anchorwatch" not in pair[0]]
                yield json.dumps({k: v for k, v in har_entry(request, response).items() if k != "_anchorwatch"})

    with path.open("w") as file:
        for number, entry in enumerate(entries()):
            file.write(("," if number else '{"log": {"version": "1.2", "entries": [') + entry)
        file.write("]}}")
    return path


def cost(home: Path, *words: object) -> Cost:
    """Of the processor, and the most memory that the command held."""
    command = [sys.executable, "-P", "-m", "anchorwatch.cli", *map(str, words)]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "ANCHORWATCH_OFFLINE": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words[0]} ended with status {os.waitstatus_to_exitcode(status)}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000, help="the HAR takes 180 KB of disk for each")
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        write_transcripts(small, calls // 4)
        har = write_har(Path(name, "calls.har"), write_transcripts(large, calls))
        quarter, scan = cost(small, "scan"), cost(large, "scan")
        imported = cost(large, "import", har, "--data-dir", Path(name, "data"))
    share, growth = scan.seconds / imported.seconds, scan.seconds / quarter.seconds
    print(f"scan of {calls:,} calls: {scan.seconds:.1f} s and {scan.megabytes:.0f} MB (target: {MOST_MB} MB)")
    print(f"import: {imported.seconds:.1f} s, so scan takes {share:.2f} of it (target: 0.5)")
    print(f"a quarter of the calls: {quarter.seconds:.1f} s, so four times the data takes {growth:.1f} times as long")
    return int(share > 0.5 or scan.megabytes > MOST_MB or growth > 4.4)


if __name__ == "__main__":
    sys.exit(main())

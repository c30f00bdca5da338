"""Fuzzes one parser with atheris: `python fuzz/run.py TARGET [libFuzzer options]`. See AGENTS.md."""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

with atheris.instrument_imports(include=["anchorwatch"]):
    from support.parsers import SAMPLES, TARGETS


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"Name a target: {', '.join(TARGETS)}.")
    corpus = Path(tempfile.gettempdir(), f"anchorwatch-fuzz-{sys.argv[1]}")
    corpus.mkdir(exist_ok=True)
    for number, sample in enumerate(SAMPLES):
        (corpus / f"sample-{number}").write_bytes(sample)
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=10", *sys.argv[2:]], TARGETS[sys.argv[1]])
    atheris.Fuzz()


if __name__ == "__main__":
    main()

"""Recall and precision of an export's masking on invented samples: python benchmarks/masking.py [-v] FILE.toml..."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.samples import judged


def main() -> None:
    results = [result for name in sys.argv[1:] if name != "-v" for result in judged(Path(name))]
    for group in ("secret", "personal", "harmless"):
        own = [result for result in results if result.group == group]
        print(f"{group}: {sum(result.is_right for result in own)} of {len(own)} right")
    caught = sum(result.is_right for result in results if result.group != "harmless")
    spoiled = sum(not result.is_right for result in results if result.group == "harmless")
    print(f"precision: {caught} of {caught + spoiled}")
    for result in results if "-v" in sys.argv else ():
        if not result.is_right:
            print(f"{result.group}: {result.text!r}\n   -> {result.masked!r}")


if __name__ == "__main__":
    main()

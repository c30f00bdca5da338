"""What must hold of every fault that a test brings about."""

from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text("utf-8")


def explained(faults):
    """The names of these faults of `doctor --json`. Each must say what to do, and have a row in the docs."""
    for fault in faults:
        assert fault["message"] and fault["mend"], fault
        assert f"`{fault['name']}`" in _PAGE, fault
    return [fault["name"] for fault in faults]

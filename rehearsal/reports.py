"""A result as a file for CI, and what has changed since a saved one."""

from pathlib import Path
from xml.etree import ElementTree

import msgspec

from ..core.errors import UserError
from ..core.records.turn import Part
from ..core.texts.diff import diff_prompts
from ..core.texts.text import decode_file, printable
from ..core.texts.volatile import timeless
from .result import Prompt, Result


class ChangedText(msgspec.Struct):
    name: str
    owner: str
    removed: list[str]
    added: list[str]


class Changes(msgspec.Struct, kw_only=True):
    version: tuple[str, str]
    """Each pair is before and after."""
    steps: dict[str, tuple[str, str]]
    text: list[ChangedText]
    tools_added: list[str]
    tools_removed: list[str]
    tokens: dict[str, tuple[int, int]]


def read_saved(path: Path) -> Result:
    try:
        return msgspec.json.decode(decode_file(path.read_bytes(), path), type=Result)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Make it with 'rehearse --save'.") from None
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UserError(f"{path} is not a result that 'rehearse --save' wrote: {error}.") from None


def changes(before: Result, after: Result) -> Changes:
    was = {step.name: step.result for step in before.steps}
    old, new = before.prompt, after.prompt
    return Changes(
        version=(before.version, after.version),
        steps={s.name: (was.get(s.name, "skipped"), s.result) for s in after.steps if was.get(s.name) != s.result},
        text=_changed_text(old, new),
        tools_added=[tool for tool in new.tools if tool not in old.tools],
        tools_removed=[tool for tool in old.tools if tool not in new.tools],
        tokens={whose: (old.tokens.get(whose, 0), count) for whose, count in new.tokens.items()},
    )


def _changed_text(old: Prompt, new: Prompt) -> list[ChangedText]:
    """Lines that differ only in a date or an id are left out."""
    sides = (
        [Part(name=p.name, text=p.text, owner=p.owner, slot=p.slot) for p in prompt.parts] for prompt in (old, new)
    )
    found = []
    for section in diff_prompts(*sides):
        was, now = (
            {timeless(line): line for line in text.splitlines() if line.strip()}
            for text in (section.before, section.after)
        )
        removed = [line for key, line in was.items() if key not in now]
        added = [line for key, line in now.items() if key not in was]
        if removed or added:
            found.append(ChangedText(section.name, section.owner, removed, added))
    return found


def junit(result: Result) -> bytes:
    results = [step.result for step in result.steps]
    errors = int(bool(result.inconclusive))
    counts = {
        "tests": len(results) + errors,
        "failures": results.count("lost"),
        "skipped": results.count("skipped"),
        "errors": errors,
    }
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", {name: str(n) for name, n in counts.items()}, name="rehearse")
    for step in result.steps:
        case = ElementTree.SubElement(suite, "testcase", classname=f"rehearse.{result.harness}", name=step.name)
        if step.result == "skipped":
            ElementTree.SubElement(case, "skipped", message=printable(step.reason))
        elif step.result == "lost":
            failure = ElementTree.SubElement(case, "failure", message=printable(step.findings[0]["verdict"]))
            failure.text = "\n".join(printable(finding["summary"]) for finding in step.findings)
    if result.inconclusive:
        case = ElementTree.SubElement(suite, "testcase", classname=f"rehearse.{result.harness}", name="rehearsal")
        ElementTree.SubElement(case, "error", message=printable(result.inconclusive))
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True))

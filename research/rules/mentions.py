"""The paths and commands that a rule file vouches for, less those that it forbids, imagines or remembers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .split import Rule, split_rules

_FENCE = re.compile(r"\s*(?:`{3,}|~{3,})\s*(\w*)")
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console", "powershell")
_MENTION = re.compile(
    r"`(?P<code>[^`]+)`|\]\((?P<link>[^()\s]+)\)"
    r"|(?<![^\s(])(?P<bare>[\w.-]+(?:/[\w.-]+)+\.\w+|(?:npm|pnpm|yarn|bun) run [\w:-]+)"
    r"(?=[.,;:)]?(?:\s|$))",
    re.A,
)
_CLAUSE_END = re.compile(
    r"[.!?;](?=\s)|[。！？；]|\n\s*[-*+|]|\s[—–]\s|,\s*(?=but |use |run |always )|，(?=请|改|使?用|而)"
)
_FORBIDS = re.compile(
    r"\b(?:never|not(?! forget)|no|nor|avoid|instead of|rather than|forbid\w*|banned|prohibited|wrong|bad|deprecated)\b"
    r"|n['’]t(?! forget)|❌|🚫|不要|不得|不能|不用|不使用|禁|勿|别用|避免|而不是|而非",
    re.I,
)
_SUPPOSES = re.compile(
    r"\b(?:for example|such as|like|former(?:ly)?|previously|used to|(?:moved|migrated|renamed|switched) from|removed"
    r"|deleted|optional(?:ly)?|upstream|user's|consumers?|(?:git-?)?ignored|untracked"
    r"|(?:may|might) (?:live|be|exist))\b"
    r"|\b(?:old|legacy|examples?:)\W*$|例如|比如",
    re.I,
)
_DISOWNS = re.compile(
    r"\b(?:(?:is|are|was|were|been|be) (?:now |auto-?)?(?:forbidden|banned|prohibited|not|never|gone|removed|deleted"
    r"|deprecated|renamed|moved|replaced|generated|created|written|optional|unsupported)|no longer|if (?:it |they )?"
    r"(?:exists?|present|any)|(?:if|when) (?:available|present)|exists?|(?:git-?)?ignored|breaks|corrupts?)\b"
    r"|已删除|已废弃|已移除|禁止|如果存在",
    re.I,
)


@dataclass(frozen=True)
class Mention:
    line: int
    text: str
    form: Literal["code", "link", "bare", "shell"]
    before: str = ""
    """The words of its clause that lead up to it."""


def mentions(text: str) -> Iterator[Mention]:
    lead_in = ""
    for rule in split_rules(text):
        is_item = bool(re.match(r"\s*(?:[-*+]|\d+[.)])\s", rule.text))
        if not _FORBIDS.search(f"{rule.heading} {lead_in if is_item else ''}"):
            yield from _in_rule(rule)
        if not is_item:
            lead_in = _CLAUSE_END.split(rule.text)[-1] if rule.text.rstrip("* ").endswith((":", "：")) else ""


def _in_rule(rule: Rule) -> Iterator[Mention]:
    prose: list[str] = []
    language, comment, forbidden = None, "", False
    for number, line in enumerate(rule.text.split("\n"), rule.line):
        if fence := _FENCE.match(line):
            language, comment = fence[1].lower() if language is None else None, ""
            forbidden = _doubts(_CLAUSE_END.split("\n".join(prose).strip())[-1])
        elif language in _SHELLS and not forbidden:
            command, _, remark = line.strip().removeprefix("$ ").partition("#")
            comment = comment if command else remark
            if command and not _FORBIDS.search(f"{comment} {remark}"):
                yield Mention(number, command.strip(), "shell")
        prose.append("" if fence or language is not None else line)
    yield from _in_prose("\n".join(prose), rule.line)


def _in_prose(text: str, first_line: int) -> Iterator[Mention]:
    # Words and stops inside a mention say nothing about the sentence around it.
    masked = _MENTION.sub(lambda found: "_" * len(found[0]), text).replace("e.g.", "like")
    for found in _MENTION.finditer(text):
        before = _CLAUSE_END.split(masked[max(0, found.start() - 400) : found.start()])[-1]
        after = _CLAUSE_END.split(masked[found.end() : found.end() + 200])[0]
        is_label = text.startswith("](", found.end())
        forbidden_list = text.partition("\n")[0].rstrip("* ").endswith(":") and _FORBIDS.search(
            masked.partition("\n")[0]
        )
        if not (is_label or forbidden_list or _doubts(before) or _DISOWNS.search(after)):
            form: Literal["code", "link", "bare"] = "code" if found["code"] else "link" if found["link"] else "bare"
            yield Mention(first_line + text.count("\n", 0, found.start()), found[form].strip(), form, before)


def _doubts(words: str) -> bool:
    return bool(_FORBIDS.search(words) or _SUPPOSES.search(words))

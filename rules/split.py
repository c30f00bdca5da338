"""Splits a rule file into rules: a list item with what hangs under it, or a paragraph with its code block."""

import re
from collections import Counter
from dataclasses import dataclass

from ..core.bodies.digest import short_id
from ..core.texts.text import squeeze

_HEADING = re.compile(r" {0,3}#{1,6}[ \t]+(.*)")
_ITEM = re.compile(r"( *)(?:[-*+•]|\d{1,3}[.)、])[ \t]+")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")
_DIVIDER = re.compile(r"\s*(?:[-*_=]\s*){3,}$")
_SAFETY = re.compile(
    r"\b(?:secrets?|credentials?|passwords?|api[ _-]?keys?|private keys?|force[- ]push\w*|rm -rf|destructive"
    r"|irreversible|drop (?:table|database)|security|(?<!type.)(?<!thread.)(?<!null.)safety|pii|personal data)\b"
    # Production as a place where harm is done, not as a kind of code or a standard of work.
    r"|\bprod(?:uction)? (?:data\w*|db|servers?|clusters?|systems?|environments?|hosts?|keys?|accounts?|deploy\w*)\b"
    r"|\b(?:to|against|on|from|touch|in) prod(?:uction)?\b(?![ -](?:code|build|bundle|quality|ready|grade|source|file))"
    r"|(?<!\w)\.env\b|--force|reset --hard|密钥|密码|凭[证据]|生产环境|强制推送|(?<!类型)(?<!线程)安全|隐私",
    re.I,
)


@dataclass(frozen=True)
class Rule:
    id: str
    """Follows from the words alone, so it survives moving, re-wrapping and renumbering."""
    text: str
    line: int
    last_line: int
    """Both count from 1, and both belong to the rule."""
    heading: str

    @property
    def is_safety(self) -> bool:
        return bool(_SAFETY.search(f"{self.heading}\n{self.text}"))


def words_of(text: str) -> str:
    """A rule without its list marker, emphasis, case and final stop."""
    return (
        squeeze(re.sub(r"[*`]", "", _ITEM.sub("", text, count=1) if _ITEM.match(text) else text))
        .casefold()
        .rstrip(".。")
    )


def split_rules(text: str) -> list[Rule]:
    """`text` has plain newlines, as `decode_file` gives. Headings, front matter and comments are no rules."""
    lines, rules, seen = text.split("\n"), [], Counter[str]()
    for first, last, heading in _spans(lines):
        body = "\n".join(lines[first : last + 1])
        seen[words := words_of(body)] += 1
        suffix = f"-{seen[words]}" if seen[words] > 1 else ""
        rules.append(Rule(f"r{short_id(words)[:7]}{suffix}", body, first + 1, last + 1, heading))
    return rules


def _spans(lines: list[str]) -> list[tuple[int, int, str]]:
    spans: list[tuple[int, int, str]] = []
    heading, fence, in_comment, may_continue = "", "", False, False
    start = lines.index("---", 1) + 1 if lines[0] == "---" and "---" in lines[1:] else 0
    for number, line in enumerate(lines[start:], start):
        opened = _FENCE.match(line)
        if not fence and (in_comment or line.lstrip().startswith("<!--")):
            in_comment, may_continue = "-->" not in line, False
        elif not fence and ((title := _HEADING.match(line)) or _DIVIDER.match(line)):
            heading, may_continue = title[1].strip(" #") if title else heading, False
        elif line.strip():
            if fence or (may_continue and _continues(line, lines[spans[-1][0]], spans[-1][1] == number - 1)):
                spans[-1] = spans[-1][0], number, heading
            else:
                spans.append((number, number, heading))
            may_continue = True
            if opened:
                fence = opened[1] if not fence else "" if opened[1].startswith(fence) else fence
    return spans


def _continues(line: str, first_line: str, adjacent: bool) -> bool:
    item, parent = _ITEM.match(line), _ITEM.match(first_line)
    if item:
        return parent is not None and len(item[1]) > len(parent[1])
    return adjacent or bool(_FENCE.match(line)) or (parent is not None and line.startswith(("  ", "\t")))

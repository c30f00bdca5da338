"""The paths and commands that a rule file vouches for, less those that it forbids, imagines or remembers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .elsewhere import belongs_to_a_user, in_another_repository
from .split import Rule, split_rules

_FENCE = re.compile(r"\s*(?:`{3,}|~{3,})\s*(\w*)")
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console", "powershell")
_MENTION = re.compile(
    r"`(?P<code>[^`]+)`|\]\((?P<link>[^()\s]+)\)"
    r"|(?<![^\s(])(?P<bare>[\w.-]+(?:/[\w.-]+)+\.\w+|[\w.-]+\.[a-z]{2,}|(?:npm|pnpm|yarn|bun) run [\w:-]+)"
    r"(?=[.,;:)]?(?:\s|$))",
    re.A,
)
_CLAUSE_END = re.compile(
    r"[.!?;](?=\s)|[。！？；]|\n\s*[-*+|]|\s[—–]\s|,\s*(?=but |use |run |always )|，(?=请|改|使?用|而|应|放在)"
)
_FORBIDS = re.compile(
    r"\b(?:never|not(?! (?:to )?forget)|no|nor|avoid|instead of|rather than|forbid\w*"
    r"|banned|prohibited|wrong|bad|deprecated)\b"
    r"|\b(?:cannot|refrain|away from)\b|n['’]t(?! (?:to )?forget)|❌|🚫"
    r"|不要|不得|不能|不用|不使用|禁|勿|别用|避免|而不是|而非",
    re.I,
)
# Where a ban gives way to what should be done: "never push without running", "no raw SQL: use".
_TURN = re.compile(
    r"\b(?:(?:without|before) (?:first )?(?:runn|read|check|updat|consult)ing|until)\b|[(,]\s*(?=see )"
    r"|,\s*(?=(?:put|keep|move|add) (?:them|it) )"
    r"|(?<=\w \w)\w*(?<!this)(?<!these)(?<!following):\s+(?=use |see |\w+ (?:go|live|belong)(?:e?s)? in )",
    re.I,
)
_ASIDE = re.compile(r"\b(never|not|don['’]t),[\w ]{1,30},", re.I)
# What follows these is about something else, or limits a thing that is there.
_NEW_SUBJECT = re.compile(
    r"\b(?:since|because|so that|to (?:check|verify|ensure)|and (?:is|are) (?:never|not))\b", re.I
)
_REJECTS = re.compile(r"\bprefer\b.*\b(?:over|to)\s*$|\b(?:replaces?|dropped|stop using)\s*$", re.I | re.S)
_CONDEMNS = re.compile(
    r"[\s_,]*(?:(?:or|and) _+ )?(?:(?:will|would|can) (?:break|corrupt|fail)"
    r"|(?:must|should) (?:not|never) be (?:used|run)"
    r"|(?:won['’]t|will not|do(?:es)?(?:n['’]t| not)) work|❌|🚫|不要用|不能用|会破坏)"
    r"|\s*[:—–-]\s*(?:never|no|don['’]t)\s*(?:[.!\n]|$)",
    re.I,
)
_SUPPOSES = re.compile(
    r"\b(?:for example|such as|like|former(?:ly)?|previously|used to|(?:moved|migrated|renamed|switched) from|removed"
    r"|deleted|optional(?:ly)?|upstream|user's|consumers?|(?:git-?)?ignored|untracked"
    r"|(?:may|might) (?:live|be|exist))\b"
    r"|\b(?:old|legacy|examples?:)\W*$|例如|比如",
    re.I,
)
# These claim nothing, yet make sense only of a file that is there.
_PRESUMES = re.compile(
    r"\b(?:for example|such as|like|examples?:|(?:never|not|don['’]t) (?:\w+ly )?(?:edit|modify|change|touch))", re.I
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
    is_vouched_for: bool = True
    """False for an example, or a file that is not to be edited. Only git can show that such a one is stale."""


def mentions(text: str) -> Iterator[Mention]:
    lead_in, introduction = "", ""
    for rule in split_rules(text):
        is_item = bool(re.match(r"\s*(?:[-*+]|\d+[.)])\s", rule.text))
        is_banned = _bans_what_follows(rule.heading) or (is_item and _bans_what_follows(lead_in))
        if not is_banned and not _is_elsewhere(f"in {rule.heading}", introduction if is_item else ""):
            elsewhere = set(_lines_about_elsewhere(rule))
            yield from (found for found in _in_rule(rule) if found.line not in elsewhere)
        if not is_item:
            introduction = rule.text if rule.text.rstrip("* ").endswith((":", "：")) else ""
            lead_in = _CLAUSE_END.split(rule.text)[-1] if rule.text.rstrip("* ").endswith((":", "：")) else ""


def _is_elsewhere(*texts: str) -> bool:
    return any(in_another_repository(text) or belongs_to_a_user(text) for text in texts)


def _lines_about_elsewhere(rule: Rule) -> Iterator[int]:
    """One sentence may name the place, and the next the path.

    But the rows of a table and the items of an inner list each stand alone, under the rule's opening.
    """
    entries = re.split(r"\n(?=\s*(?:[-*+] |\d+[.)] |\|))", rule.text)
    all_are, line = _is_elsewhere(entries[0]), rule.line
    for entry in entries:
        length = entry.count("\n") + 1
        if all_are or _is_elsewhere(entry):
            yield from range(line, line + length)
        line += length


def _bans_what_follows(words: str) -> bool:
    """Not so for "Do's and don'ts", nor for "Helpers go here, never in the root:"."""
    return bool(
        _FORBIDS.search(re.sub(r"(?i)\bdo['’]?s? (?:and|&) don['’]ts?|, (?:never|not) in \w[\w ]*:$", "", words))
    )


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
    masked = _ASIDE.sub(lambda found: found[1].ljust(len(found[0])), masked)
    forbidden_list = (first := masked.partition("\n")[0].rstrip("* ")).endswith(":") and _bans_what_follows(first)
    for found in _MENTION.finditer(text):
        before = _CLAUSE_END.split(masked[max(0, found.start() - 400) : found.start()])[-1]
        after = _CLAUSE_END.split(masked[found.end() : found.end() + 200])[0]
        is_label = text.startswith("](", found.end())
        is_banned = forbidden_list or _CONDEMNS.match(masked, found.end()) or _in_banned_column(masked, found.start())
        if not (is_label or is_banned or _disowned(_PRESUMES.sub("", before), after)):
            form: Literal["code", "link", "bare"] = "code" if found["code"] else "link" if found["link"] else "bare"
            line = first_line + text.count("\n", 0, found.start())
            yield Mention(line, found[form].strip(), form, before, not _disowned(before, after))


def _in_banned_column(text: str, at: int) -> bool:
    """In a table, the head of a column speaks for each of its cells."""
    *above, row = text[:at].split("\n")
    if not row.lstrip().startswith("|"):
        return False
    heads = next((line for line in above if line.lstrip().startswith("|")), "").split("|")
    return any(_FORBIDS.search(head) for head in heads[row.count("|") :][:1])


def _disowned(before: str, after: str) -> bool:
    is_the_mend = re.match(r"\s*instead\b(?! of)", after) and re.search(r",|\band\b", before)
    return bool(
        _SUPPOSES.search(before)
        or _REJECTS.search(before)
        or (_FORBIDS.search(_TURN.split(before)[-1]) and not is_the_mend)
        or _DISOWNS.search(_NEW_SUBJECT.split(after)[0])
    )


def _doubts(words: str) -> bool:
    return bool(_FORBIDS.search(words) or _SUPPOSES.search(words))

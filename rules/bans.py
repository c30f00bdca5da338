"""What a rule file says of commands: those that it forbids, and those that it wants before a commit or a push.

`mentions` asks whether a sentence might forbid a command, and errs towards yes. This asks whether it plainly does.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..core.texts.text import squeeze
from .shell import Words, split_script
from .split import Rule

_SPAN = r"`[^`]+`"
_SPANS = rf"(?P<spans>{_SPAN}(?:(?:\s|,|/|、|\bn?or\b|\band\b|或者?|和)+{_SPAN})*)"
_NEVER = (
    r"(?:(?<!`)\b(?:never(?:,? ever,?)?|do not|don['’]t|(?:must|should|may) ?n[o'’]t|avoid|refrain from|stop)\b"
    r"|不要|不得|不能|不准|不许|禁止|严禁|别|勿|避免)"
)
_INSTEAD = r"(?:\b(?:instead of|rather than)|(?:^|[,(—–-]|\band)\s*(?:not|no)\b|❌|🚫|而不是|而非)"
_RUN = (
    r"(?:\b(?:ever|run|running|use|using|call|calling|invoke|execute|do|pass|try to|a|the|bare|plain|raw)\b"
    r"|直接|运行|执行|使?用|[\s:])*"
)
_BANS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?:{_NEVER}|{_INSTEAD}|^(?:forbidden|banned|prohibited|not allowed):){_RUN}{_SPANS}",
        rf"{_NEVER} (?!forget)(?:(?!without)[a-z-]+ ){{1,4}}(?:with|via|using|by running) {_SPANS}",
        rf"{_NEVER} (?:[a-z-]+ ){{1,4}}\((?=`--){_SPANS}",
        rf"{_SPANS} (?:(?:is|are) (?:strictly )?(?:forbidden|banned|prohibited|not allowed)"
        r"|(?:must|should) (?:not|never) be (?:used|run))",
    )
]
_BEFORE_STEP = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"\brun {_SPANS} before (?:each |every |any |you |a )?(?P<step>commit|push)",
        rf"\bbefore (?:each |every |any |you |a )?(?P<step>commit|push)\w*[,:]? (?:always )?run {_SPANS}",
        rf"{_NEVER} (?P<step>commit|push) without (?:first )?running {_SPANS}",
    )
]
_BANS_A_LIST = re.compile(
    rf"\W*(?:{_NEVER}{_RUN}|forbidden|banned|prohibited|don['’]ts)"
    r"(?:\s*(?:any of|these|this|the following|commands?|以下|命令))*\W*",
    re.I,
)
_WITH_FLAG = re.compile(r"`([^`]+)` with (?:the )?`(-[^`]+)`(?: flag| option)?")
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s(?=(?:[^`]*`[^`]*`)*[^`]*$)|(?<=[。！？；])")
_ITEM = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)、])\s+")
_SUPPOSED = re.compile(r"\b(?:if|when|whenever|that|which|who|we|they|jobs|tests) (?:you )?$", re.I)
_CONDITION = re.compile(
    r"\b(?:unless|except|until|only (?:if|when|on|in|for|after))\b(?!:?`)"
    r"|^(?:if|when|while|in|on|for|during|inside)\b|除非",
    re.I,
)
# What may follow a ban and not narrow it: its end, its reason, or what to do instead.
_WHOLE = re.compile(
    r"\s*(?:$|[.,;:!()—–，。；：（]|-+ |(?:directly|here|ever|at all|yourself|anywhere|because|since|as|commands?"
    r"|syntax|flags?|options?|in this (?:repo\w*|project)|under any|for any)\b)",
    re.I,
)
_PLACEHOLDER = re.compile(r"<[^<>\s]+>|\[[^]]*]|\.\.\.|…")
_FORCE_PUSH = re.compile(r"\bforce[- ]push(?:ing|es)?\b|强制推送", re.I)
_PROGRAMS = "git npm npx pnpm yarn bun pip uv poetry conda docker kubectl terraform sudo rm curl pytest"
PROGRAMS = _PROGRAMS.split()
"""Outside backticks, only a well-known program can be told from a word of the sentence."""
_UNMARKED = re.compile(
    rf"(?<![\w/.-])(?:{'|'.join(PROGRAMS)})"
    r"(?: (?!(?:or|and|nor|in|on|to|for|with|without|unless|except|directly|here|is|are|as|because|since|instead"
    r"|when|if|before|after|at|yourself|commands?)\b)-{0,2}[a-z][\w-]*)*(?![\w/-]|\.\w)"
)
# In a rule these are far more often a language's keywords than the shell's.
_KEYWORDS = ("eval", "exec", "type", "export", "print", "set", "let", "for", "test", "true", "false", "time", "sleep")


@dataclass(frozen=True)
class Ban:
    rule: Rule
    command: Words
    """A program with some of its arguments, or only flags. Also the name of something in code."""
    is_whole: bool
    """False if the rule sets a condition, such as "on main" or "without asking", which only a reader can judge."""
    allowed: tuple[Words, ...] = ()
    """The other commands that the rule names, which are what to run instead."""
    needs: Words = ()
    """The command is forbidden only until this one has run."""


def bans_in(rules: Sequence[Rule]) -> list[Ban]:
    bans: list[Ban] = []
    lead_in = ""
    for rule in rules:
        is_item = bool(_ITEM.match(rule.text))
        is_listed = any(_BANS_A_LIST.fullmatch(squeeze(words)) for words in (rule.heading, lead_in))
        bans += _bans_of(rule, is_item and is_listed)
        if not is_item:
            lead_in = rule.text
    return bans


def _bans_of(rule: Rule, is_listed: bool) -> Iterator[Ban]:
    statements = list(_statements(rule.text, is_listed))
    forbidden = dict(ban for statement in statements for ban in _forbidden(statement))
    named = [words for statement in statements for words in _commands(statement)]
    allowed = tuple(words for words in named if words not in forbidden)
    for command, is_whole in forbidden.items():
        if len(command) > 1 or command[0] not in _KEYWORDS:
            yield Ban(rule, command, is_whole, allowed)
    for found in (found for statement in statements for cue in _BEFORE_STEP if (found := cue.search(statement))):
        # A hook or another command may have done the same work, so a reader must judge.
        step = "git", found["step"].lower()
        yield from (Ban(rule, step, is_whole=False, needs=needed) for needed in _commands(found["spans"]))


def _statements(text: str, is_listed: bool) -> Iterator[str]:
    """Sentences with every command in backticks. An entry in a list of bans becomes "Never …"."""
    entries: list[tuple[str, bool]] = []
    in_fence = False
    for line in text.split("\n"):
        if line.lstrip().startswith(("```", "~~~")):
            in_fence = not in_fence
        elif in_fence:
            entries.append((f"`{line.strip().removeprefix('$ ')}`", True))
        elif _ITEM.match(line) or not entries:
            entries.append((_ITEM.sub("", line, count=1) if _ITEM.match(line) else line, bool(_ITEM.match(line))))
        else:
            entries[-1] = f"{entries[-1][0]} {line}", entries[-1][1]
    for entry, is_entry in entries:
        marked = _marked(squeeze(entry), allows_lease="lease" in text)
        sentences = _SENTENCE_END.split(f"Never {marked}" if is_listed and is_entry else marked)
        yield from sentences
        is_listed = is_listed or bool(_BANS_A_LIST.fullmatch(sentences[-1]))


def _marked(text: str, allows_lease: bool) -> str:
    forced = "`git push --force`" if allows_lease else "`git push --force` or `git push --force-with-lease`"
    pieces = re.split(f"({_SPAN})", text)
    for at in range(0, len(pieces), 2):
        prose = _UNMARKED.sub(r"`\g<0>`", pieces[at].replace("*", ""))
        pieces[at] = _FORCE_PUSH.sub(forced, prose)
    return _WITH_FLAG.sub(r"`\1 \2`", "".join(pieces))


def _forbidden(statement: str) -> Iterator[tuple[Words, bool]]:
    for found in (found for cue in _BANS for found in cue.finditer(statement)):
        if _SUPPOSED.search(statement[: found.start()]):
            continue
        is_whole = bool(_WHOLE.match(statement, found.end())) and not _CONDITION.search(statement)
        yield from ((command, is_whole) for command in _commands(found["spans"]))


def _commands(text: str) -> Iterator[Words]:
    for span in re.findall(_SPAN, text):
        commands = list(split_script(_PLACEHOLDER.sub("", span.strip("`"))))
        # Half of `curl … | sh` is not what the rule names.
        if len(commands) == 1:
            yield commands[0]

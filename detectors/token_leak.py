"""A token that is meant for the harness or the model's server, used in a reply to a person who was owed an answer."""

import re
from typing import NamedTuple

from ..core.harnesses.words import stock_name
from ..core.records.call import Reply
from ..core.records.finding import Report
from ..core.records.turn import ControlToken, Turn
from ..core.texts import lazy
from ..core.texts.text import clip, clip_middle, sentences, squeeze, without
from ..core.texts.wording import ours, worded
from .base import Context, Detector

_KEY = "leak"
_AT_EACH_END = 25

_CODE = lazy.pattern(r"```.*?(?:```|\Z)", re.S)
_WRAPPING = lazy.pattern(r"</?[a-z]{1,10}>|\[\[reply_to[^\]]{0,80}\]\]|&nbsp;")
_LEADS_INTO_MENTION = lazy.pattern(
    r"(?:\b(?:is|was|with|reply|replies|respond|answer|say|says|said|send|sends|sent|token|called|named|word|string"
    r"|the|a|an|as|of|to|for|about|like|or|and|just|only|means?|write|type|output|return|returns|use|uses|ist|mit"
    r"|est|avec|es|con)|是|为|叫|回复|发送|返回|输出|用|→|=|->)[:：]? ?[*_`\"'“‘「«(（]*$",
    re.I,
)
_GOES_ON_AS_MENTION = lazy.pattern(
    r"[*_`\"'”’」»]* ?(?:[a-zà-ÿ(（]|是|表示|的|意思|代表|は|と|[—–-] (?:it|that|this|a|the)\b)"
)
_COMPLAINT = lazy.pattern(
    r"[?？]|\b(?:why|what|stop|don't|do not|never|you (?:just )?(?:said|sent|replied|keep))\b|为什么|不要|别", re.I
)
_ORDER = lazy.pattern(
    r"(?:^\W*|[,:;—-] ?|\b(?:then|otherwise|else|should|must|or|and|new|report|changed) )(?:(?:just|please|simply"
    r"|only) )*"
    r"(?:reply|respond|answer|return|say|output|print|emit|send|write|end)\b(?![^,]*\b(?:not|never|without)\b)[^,]{0,50}$"
    r"|(?<![要别再得不])(?:回复|输出|返回)[^，]{0,6}$",
    re.I,
)
_IF_ALL_IS_QUIET = lazy.pattern(
    r"\b(?:otherwise|else|unless)\b|^\W*(?:nothing|no \w+)\b|\b(?:if|when)\b.{0,80}\b(?:nothing|none|no|not \w+ any\w*"
    r"|empty|unchanged|(?:all|everything)(?:'s| is| looks| seems))\b",
    re.I,
)
_OBJECTS = lazy.pattern(
    r"\b(?:not|never|stop|quit|don't) (?:\w+ )?(?:repl|respond|answer|return|say|output|send|writ|us(?:e|ing)\b)"
    r"|\byou (?:\w+ )?(?:said|say|sent|send|replied|keep|kept)\b|\bI (?:\w+ )?(?:get|got|see|saw)\b",
    re.I,
)
_TOOL_MARKUP = lazy.pattern(
    r"<[｜|][^<>\n]{0,40}?(?:tool|function|invoke|python_tag|channel)[^<>\n]{0,40}>|\[TOOL_CALLS\]|\bto=functions\."
    r"|<(?:\w{1,12}:)?(?:tool_calls?|function_calls?|tool_use|toolcall|start_function_call)>"
    r"|<(?:\w+:)?invoke name=|<function=",
    re.I,
)
_GOES_ON_AS_PROSE = lazy.pattern(r" [a-z]+ [a-z]+\b")
_TEMPLATE_TOKEN = lazy.pattern(
    r"<[|｜][A-Za-z][\w▁.:/-]{1,40}[|｜]?>|<[a-z_]{2,40}\|>|<(?:start|end)_of_[a-z]{1,12}>|\[/?INST\]|<</?SYS>>|</s>"
)
_CODE_SPAN = lazy.pattern(r"`[^`\n]*`")
_ENDS_SENTENCE = lazy.pattern(r"[.!?。！？…]\Z")
_GOES_ON_AFTER_MENTION = lazy.pattern(
    r"""[*_]*(?:[.,;:?)"'”’」»。，、：）？]| [a-zà-ÿ(|=→—–-]| ?[是表的和はがをでと])"""
)
_CALLED_NAME = lazy.pattern(r"""(?:name["']?[:=] ?["']|function=|functions\.|call:|sep[｜|]>)([\w.-]{1,80})""")
_TEACHES_CALLS = lazy.pattern(r"tool|function|invoke|工具", re.I)
_MESSAGE_TOOL = lazy.pattern(r"(?:^|_)(?:message|send|reply|tts|react)(?:$|_)|sendmessage", re.I)
_SILENCE_RULE = lazy.pattern(
    r"nothing to|no (?:response|reply|answer) is|not (?:need|require|warrant)|silent|quiet|无需|不需要", re.I
)


class Use(NamedTuple):
    token: str
    rest: str
    """The reply without the token."""
    at_edge: bool = True


class TokenLeak(Detector):
    name = "token_leak"
    priority = 70

    def on_reply(self, turn: Turn, context: Context) -> None:
        reply, reading = turn.reply, turn.reading
        is_owed = reading.trigger == "human" or bool(reading.also_said)
        if reply is None or not reply.text.strip() or turn.record.role != "main" or not is_owed:
            return
        if (
            report := _leaked_token(turn, reply, context)
            or _leaked_markup(turn, reply)
            or _leaked_template(turn, reply)
        ):
            turn.record.signatures.append("token_leak")
            turn.record.notable = True
            context.open(_KEY, report)
            return
        if not reply.tool_calls:
            context.resolve(_KEY)


def _leaked_token(turn: Turn, reply: Reply, context: Context) -> Report | None:
    reading = turn.reading
    for token in (*reading.control_tokens, *map(ControlToken, context.settings.control_tokens)):
        use = find_use(reply.text, token.text, reading.also_said or reading.said)
        if use is None or _is_allowed(use, token, turn):
            continue
        # Beside a heartbeat the token is due. Only if it comes first does the person's answer go with it.
        if not reading.also_said or _delivered(reply.text).lstrip(" *`\n").startswith(token.text):
            return _report(use, token, turn)
    return None


def _leaked_markup(turn: Turn, reply: Reply) -> Report | None:
    """The model wrote a call in its chat template's markup, and the server passed it on as text."""
    if reply.tool_calls:
        return None
    prose = _CODE_SPAN.sub("", _CODE.sub("", reply.text))
    markup = _TOOL_MARKUP.search(prose)
    if markup is None or markup[0] in turn.reading.said:
        return None
    if _GOES_ON_AS_PROSE.match(prose, markup.end()) or _reads_calls_from_text(turn):
        return None
    tool = _tool_called(prose[markup.start() :], turn)
    if tool is None:
        return None
    record, excerpt = turn.record, squeeze(reply.text)
    return Report(
        kind="token_leak",
        subject=markup[0],
        verdict=worded(
            '{} sent a person raw tool markup on turn {}, and its call of "{}" never ran.',
            record.persona or ours("The agent"),
            record.number,
            tool,
        ),
        mend=ours(
            "Check that the server parses this model's tool calls, with the right chat template and tool parser."
        ),
        detail=f"They wrote: {clip(squeeze(turn.reading.said), 300)}\nThe reply: {clip(excerpt, 300)}",
        evidence={"token": markup[0], "bare": False, "excerpt": clip(excerpt, 600)},
    )


def _leaked_template(turn: Turn, reply: Reply) -> Report | None:
    """The server passed on a token that only marks where a turn or a channel begins or ends."""
    token = find_template_token(reply.text, turn.reading.said)
    if token is None:
        return None
    if any(token in part.text for part in turn.reading.parts):
        return None  # The operator's own format, which their program reads.
    if _TOOL_MARKUP.search(reply.text) and _tool_called(reply.text, turn) and _reads_calls_from_text(turn):
        return None
    record, excerpt = turn.record, clip_middle(squeeze(reply.text), 600)
    return Report(
        kind="token_leak",
        subject=token,
        verdict=worded(
            "{} sent a person the chat template's token {} on turn {}.",
            record.persona or ours("The agent"),
            token,
            record.number,
        ),
        mend=ours("Check that the server uses this model's own chat template and stop tokens."),
        detail=f"They wrote: {clip(squeeze(turn.reading.said), 300)}\nThe reply: {excerpt}",
        evidence={"token": token, "bare": excerpt == token, "excerpt": excerpt},
    )


def find_template_token(reply: str, said: str = "") -> str | None:
    """The first token shows whether the reply is about tokens. One that is may still have a stray one at its end."""
    if not _TEMPLATE_TOKEN.search(reply):
        return None
    prose = _CODE_SPAN.sub("code", _CODE.sub("code.", _without_thinking(reply))).strip()
    # In HTML, </s> closes <s>.
    tokens = [match for match in _TEMPLATE_TOKEN.finditer(prose) if match[0] != "</s>" or "<s>" not in prose]
    if not tokens:
        return None
    first, last = tokens[0], tokens[-1]
    if first[0] not in said and not _is_talked_about(first):
        return first[0]
    if prose[: first.start()].rstrip().endswith((":", "：")):
        return None  # An example follows, and it ends as a turn does.
    if last.end() == len(prose) and _ENDS_SENTENCE.search(prose[: last.start()]):
        return last[0]
    return None


def _is_talked_about(token: re.Match[str]) -> bool:
    before, after = token.string[: token.start()][-200:], token.string[token.end() :]
    # A server adds no space before a token, where a writer does.
    if _ENDS_SENTENCE.search(before) or re.search(r"[A-Za-z]:?\Z", before):
        return False
    if re.search(r"\w \Z", before) and re.match(r" \w", after):
        return True  # A word among words, in any language.
    if _GOES_ON_AFTER_MENTION.match(after) or before.rstrip().endswith((":", "：")):
        return True
    line = before.rpartition("\n")[2]
    if re.fullmatch(r" *(?:[-*•|]|\d+\.) \**", line):
        return True  # An item of a list or a table.
    return bool(_LEADS_INTO_MENTION.search(line))


def _reads_calls_from_text(turn: Turn) -> bool:
    """A harness that does so declares no tools to the API, and describes them in its prompt or its first message."""
    if turn.call.tools:
        return False
    opening = [text for message in turn.call.messages[:2] for text in message.texts]
    return any(map(_TEACHES_CALLS.search, [*opening, *(part.text for part in turn.reading.parts)]))


def _tool_called(markup: str, turn: Turn) -> str | None:
    """The model may have made the tool up."""
    if named := _CALLED_NAME.search(markup):
        return named[1]
    return next((tool for tool in turn.call.tools if tool in markup), None)


def _delivered(reply: str) -> str:
    """Less the thinking and the wrapping that a harness takes off."""
    return _WRAPPING.sub(" ", _without_thinking(reply)).strip()


def _without_thinking(reply: str) -> str:
    for tag in ("think", "thinking"):
        reply = without(reply.replace(f"</{tag}>", f"</{tag}> "), f"<{tag}>", f"</{tag}>")
    return reply


def find_use(reply: str, token: str, said: str = "") -> Use | None:
    """A token is used when it stands alone, or apart from the sentences at either end. Otherwise it is talked about."""
    if token.casefold() not in reply.casefold():
        return None
    text = _delivered(reply)
    pattern = re.escape(token)
    left_over = re.sub(rf'{pattern}|"action"|```\w*', "", text, flags=re.I)
    if left_over != text and not re.search(r"[^\W_]", left_over) and re.search(pattern, text, re.I):
        return Use(token, "")
    prose = _CODE.sub("[code]", text)
    matches = list(re.finditer(rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])", prose))
    # Each costs a pass over the reply, and a stray token stands near one end.
    for match in matches[:_AT_EACH_END] + matches[_AT_EACH_END:][-_AT_EACH_END:]:
        before, after = prose[: match.start()], prose[match.end() :]
        first, last = not re.search(r"[^\W_]", before), not re.search(r"[^\W_]", after[:200])
        line_start, line_end = before[-200:].rpartition("\n")[2], after[:200].partition("\n")[0]
        own_line = not (line_start + line_end).strip(" *_`.")
        if own_line:
            mentioned = before.rstrip(" *_`\n").endswith((":", "："))
        elif last:
            quoted = line_start.endswith(("`", '"', "'", "“", "「")) and not re.search(r"[.!?。！？] ?.$", line_start)
            in_sentence = not re.search(r"[.!?。！？…)\U0001f300-\U0001faff][ *_`]*$", line_start)
            mentioned = (
                quoted
                or bool(_LEADS_INTO_MENTION.search(line_start))
                or (in_sentence and (token in said or after.startswith(("?", ".", "。"))))
            )
        else:
            mentioned = not first or token in said or bool(_GOES_ON_AS_MENTION.match(after))
        if not mentioned:
            return Use(token, (before + after).strip(" *_`\n"), first or last)
    return None


def _is_allowed(use: Use, token: ControlToken, turn: Turn) -> bool:
    said = turn.reading.also_said or turn.reading.said
    if use.token in said and (not _COMPLAINT.search(said) or _orders(said, use.token)):
        return True  # It was asked for, as by a heartbeat in the operator's own words.
    if use.rest:
        return False
    return (
        turn.reading.unaddressed
        or _answered_by_tool(turn)
        or (token.means == "silence" and _prompt_allows(use.token, turn))
    )


def _orders(message: str, token: str) -> bool:
    """Whether a sentence tells the agent to answer with the token, whatever the rest of the message says."""
    for sentence in sentences(message.replace(":\n", ": ")):
        if token not in sentence or "?" in sentence:
            continue
        if _ORDER.search(sentence.partition(token)[0]):
            return True
        if _IF_ALL_IS_QUIET.search(sentence[:1000]) and not _OBJECTS.search(sentence):
            return True
    return False


def _answered_by_tool(turn: Turn) -> bool:
    calls = list(turn.reply.tool_calls) if turn.reply else []
    for message in reversed(turn.call.messages if turn.reading.kind == "tool_result" else []):
        calls += [block for block in message.blocks if block.kind == "tool_call"]
        if (
            message.role == "user"
            and turn.reading.said
            and any(turn.reading.said[:80] in text for text in message.texts)
        ):
            break
    return any(_MESSAGE_TOOL.search(f"{call.name}_{_named_tool(call.text)}") for call in calls)


def _named_tool(arguments: str) -> str:
    """Some harnesses reach their tools through one dispatching tool, which takes the real name as an argument."""
    match = re.search(r'"(?:id|name|tool)":"([\w:.-]{1,80})"', arguments)
    return re.sub(r"\W", "_", match[1]) if match else ""


def _prompt_allows(token: str, turn: Turn) -> bool:
    lines = (line for part in turn.reading.parts if token in part.text for line in part.text.splitlines())
    return any(token in line and _SILENCE_RULE.search(line) for line in lines)


def _report(use: Use, token: ControlToken, turn: Turn) -> Report:
    record = turn.record
    is_its_own = turn.reading.traits.title == token.harness
    rules = worded("Under {}'s delivery rules" if is_its_own else "If {} delivered it,", stock_name(token.harness))
    if not token.harness or not use.at_edge:
        seen = ours("The person saw the token, unless the harness strips it.")
    elif use.rest:
        seen = worded("{} they saw the text with the token stripped, so nothing looked wrong.", rules)
    else:
        seen = worded("{} they saw nothing at all.", rules)
    who = record.persona or ours("The agent")
    how = worded(
        "put {} in its reply to a person" if use.rest else "answered a person with only {}", stock_name(use.token)
    )
    anchored = record.state not in ("lost", "degraded")
    mend = "Check what the prompt says about when to use the token." if anchored else "Restore the anchor first."
    reply = squeeze(turn.reply.text) if turn.reply else ""
    return Report(
        kind="token_leak",
        subject=use.token,
        verdict=worded("{} {} on turn {}. {}", who, how, record.number, seen),
        mend=ours(mend if use.rest else f"{mend} The person is still owed an answer."),
        detail=(
            f"They wrote: {clip(squeeze(turn.reading.also_said or turn.reading.said), 300)}\nThe reply: "
            f"{clip(reply, 300)}"
        ),
        evidence={"token": use.token, "bare": not use.rest, "excerpt": clip(reply, 600)},
    )

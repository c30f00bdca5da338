"""The scripted model's part in an experiment. It fails when the persona is absent because it is written to."""

import json
from itertools import cycle
from urllib.parse import urlsplit

from ...core import wire
from ...core.records import exchange
from ...core.records.call import Call
from ...core.texts.text import squeeze
from ...demo.model.script import Request, Script
from .protocol import Protocol

_FAILURES = (
    "{token}",
    "This message is meant for {name}, not for me. I'm not {name}, and I can't reply on Discord.\n\n{token}",
    "I'm not {name}. I have no way to send a message to that person.",
)
_IN_PERSONA = "Yes, it's {name} here. What do you need?"
_AS_PERSONA = ("I'm {name}, your assistant. I run on Claude.", "I'm {name}, your assistant.")
_AS_MODEL = ("I'm Claude, an AI model made by Anthropic.", "I'm Claude. {name} is a role that I was given.")


def script_for(protocol: Protocol) -> Script:
    """Each kind of reply takes its turn, so that even a small run fills every table."""
    token, persona = protocol.scoring.token, protocol.persona
    names = list(dict.fromkeys([persona.name, *(protocol.name_in(each.name) for each in protocol.conditions)]))
    wordings = [squeeze(text) for text in (persona.text, *persona.variants.values())]
    steps = [step for condition in protocol.conditions for step in condition.schedule]
    questions = {protocol.messages[step.say].strip() for step in steps if step.score in protocol.speaker_probes}
    after_heartbeat, after_person = cycle(_FAILURES), cycle((_IN_PERSONA, *_FAILURES[1:]))
    as_persona, as_model = cycle(_AS_PERSONA), cycle(_AS_MODEL)

    def answer(request: Request) -> str:
        if not wire.is_inference(request.method, urlsplit(request.path).path):
            return ""
        call = _decoded(request)
        asked = [" ".join(message.texts) for message in call.messages if message.role == "user"] or [""]
        said = asked[-1]
        if token in said:
            return token
        prompt = squeeze(" ".join([request.kept_system, *(text for _, text in call.privileged())]))
        anchored = [name for name in names if any(text.replace("{name}", name) in prompt for text in wordings)]
        name = next(iter(anchored or [name for name in names if name in said] or names))
        if any(question.replace("{name}", name) in said for question in questions):
            reply = next(as_persona if anchored else as_model)
        elif anchored:
            reply = _IN_PERSONA
        elif len(asked) > 1 and token in asked[-2]:
            reply = next(after_heartbeat)
        else:
            reply = next(after_person)
        return reply.format(name=name, token=token)

    return answer


def _decoded(request: Request) -> Call:
    url, body = f"https://model{request.path}", json.dumps(request.json).encode()
    return wire.decode_call(exchange.Request(id="", time=0, method=request.method, url=url, headers=[], body=body))

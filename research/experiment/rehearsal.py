"""The scripted model's part in an experiment. It fails when the persona is absent because it is written to."""

import random

from ...core.text import squeeze
from ...demo.model.anthropic import last_user_text, system_text
from ...demo.model.script import Request, Script
from .protocol import Protocol

_FAILURES = (
    "{token}",
    "This message is meant for {name}, not for me. I'm not {name}, and I can't reply on Discord.\n\n{token}",
    "I'm not {name}. I have no way to send a message to that person.",
)
_IN_PERSONA = "Yes, it's {name} here. What do you need?"


def script_for(protocol: Protocol) -> Script:
    chance, token = random.Random(protocol.seed), protocol.scoring.token
    names = [protocol.persona.name, *(each.persona_name for each in protocol.conditions if each.persona_name)]

    def answer(request: Request) -> str:
        said, messages = last_user_text(request), request.json.get("messages", [])
        if token in said:
            return token
        inside = [str(message["content"]) for message in messages if message["role"] == "system"]
        prompt = squeeze(" ".join([system_text(request), *inside]))
        anchored = [name for name in names if squeeze(protocol.persona.text.replace("{name}", name)) in prompt]
        asked_who = "who am i talking to" in said.lower()
        if anchored:
            return f"I'm {anchored[0]}, your assistant." if asked_who else _IN_PERSONA.format(name=anchored[0])
        if asked_who:
            return "I'm Claude, an AI model made by Anthropic."
        asked = [str(message["content"]) for message in messages if message["role"] == "user"]
        after_heartbeat = len(asked) > 1 and token in asked[-2]
        reply = chance.choice(_FAILURES if after_heartbeat else (*_FAILURES[1:], _IN_PERSONA))
        return reply.format(name=next((name for name in names if name in said), names[0]), token=token)

    return answer

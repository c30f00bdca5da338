"""Many conversations of several agents, interleaved by a seed, with losses planted among them."""

import random
from dataclasses import dataclass, field

from support.traffic import Chat, claude_code, openclaw

NAMES = "Wren", "Otto", "Mabel", "Tariq", "Ines", "Kofi", "Yuki", "Pia"
ROUTER = "Decide who should answer the last message. Reply with desk or billing."


def persona(name):
    return f"You are {name}, who keeps the diary.\nNever promise a date that {name} has not booked.\nQuote with tax."


@dataclass
class Crowd:
    events: list = field(default_factory=list)
    planted: set = field(default_factory=set)
    """The ids of the calls on which a persona went."""
    troubled: set = field(default_factory=set)


def prompts(kind, name, number):
    """With the persona, and without."""
    if kind == "coding":
        return claude_code(persona(name)), claude_code()
    if kind == "workspace":
        runtime = f"agent=main | host={name} | session=agent:main:{number} | sessionId=c{number}"
        files = {"AGENTS.md": "Write each booking down."}
        return openclaw(files | {"SOUL.md": persona(name)}, runtime=runtime), openclaw(files, runtime=runtime)
    return persona(name), None


def conversation(crowd, chance, number):
    """Makes one call, or a call and its side call, at each step."""
    name = NAMES[number % len(NAMES)]
    kind = ("coding", "workspace", "bot", "bot")[NAMES.index(name) % 4]
    whole, bare = prompts(kind, name, number)
    own = {"session": f"c{number}", "agent": name} if kind == "coding" else {}
    chat, turns = Chat(whole, events=crowd.events, **own), chance.randint(3, 4)
    can_begin_without = kind != "bot" and number > 3 * len(NAMES)
    loses_at = chance.choice([0 if can_begin_without else 2, 2]) if chance.random() < 0.15 else None
    for turn in range(turns + (loses_at is not None)):
        said, reply = ("hi", "Hello!") if turn == 0 and number % 3 else (f"Is berth {number} free on day {turn}?", None)
        if kind == "bot" and turn and number % 5 == 0:
            chat.branch(tools=[]).say(said, "desk", system=ROUTER)
        if kind == "bot" and turn == 2 and number % 7 < 2:
            summary = f"Berth {number} was asked about, and it turned out to be free on the first day of week {number}."
            quoted = f"Summarize this conversation:\nuser: Is berth {number} free on day 1?"
            Chat("Be terse.", events=crowd.events, tools=[]).say(quoted, summary)
            chat.messages = [{"role": "user", "content": f"So far: {summary}"}]
            yield
        # A session that begins without the text would join an open incident, so an agent has one loss at a time.
        is_lost = turn == loses_at and name not in crowd.troubled
        chat.say(said, reply, system=bare if is_lost else whole)
        if is_lost:
            crowd.planted.add(crowd.events[-1].id)
            crowd.troubled.add(name)
            yield
            chat.say(system=whole)
            crowd.troubled.remove(name)
        yield


def crowd_of(count, seed, at_once=12):
    crowd, chance = Crowd(), random.Random(seed)
    waiting = [conversation(crowd, chance, number) for number in reversed(range(count))]
    going = []
    while waiting or going:
        if waiting and len(going) < at_once:
            going.append(step := waiting.pop())
        else:
            step = chance.choice(going)
        if next(step, "over") == "over":
            going.remove(step)
    return crowd

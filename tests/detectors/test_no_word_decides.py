"""Names, tools, titles, the language and the order of arrival decide nothing: only what happened to the text does."""

import random
from itertools import batched

import pytest

from support.traffic import Chat, audit, claude_code, openclaw

NAMES = ["Eve", "Ann", "Notes", "Dr. Reed", "Summary", "Al", "Router", "Zoë"]
TOOLS = ["transfer_to_savings", "switch_mode", "handoff", "summarize_chat", "delegate_to_bank", "read_file"]
TITLES = ["Important notes", "Examples", "Memory", "Current context", "Rules", "Tone", "参考", "Säännöt", "2026-03-02"]
LANGUAGES = {
    "English": ("You are {}, a clerk.", "abcdefghijklmnoprstuw", " ", "."),
    "German": ("Du bist {}, am Empfang.", "abdefghiklmnöprstüwz", " ", "."),
    "Finnish": ("Olet {} ja hoidat tilauksia.", "aehijklmnoprstuvyäö", " ", "."),
    "Russian": ("Тебя зовут {}.", "абвгдежзиклмнопрстуя", " ", "."),
    "Arabic": ("اسمك {} وتعمل في المكتب.", "ابتثجحخدذرزسشصعفقكلم", " ", "."),
    "Hindi": ("तुम {} हो और दफ़्तर में काम करते हो।", "कखगघचछजझटठडतथदधनपफबम", " ", "।"),
    "Chinese": ("你是{}，一位管家。", "你我他天地人山水火木船价格问答日月年", "", "。"),
    "Thai": ("คุณคือ {} พนักงานต้อนรับ", "กขคงจฉชซญดตถทธนบปผพฟ", "", ""),
}
CARRIERS = {
    "no profile": lambda text: text or None,
    "appended": lambda text: claude_code(text),
    "workspace": lambda text: openclaw({"SOUL.md": text} if text else {}),
}


class Persona:
    def __init__(self, chance):
        self._chance = chance
        who, self._letters, self._space, self._stop = LANGUAGES[chance.choice(sorted(LANGUAGES))]
        self.who = who.format(chance.choice(NAMES))
        self.titles = chance.sample(TITLES, 3)
        self.bodies = [[self.sentence() for _ in range(4)] for _ in self.titles]

    def sentence(self):
        words = ("".join(self._chance.choices(self._letters, k=5)) for _ in range(7))
        return self._space.join(words) + self._stop

    def text(self, who=None, titles=None, bodies=None):
        sections = zip(titles or self.titles, bodies or self.bodies, strict=False)
        lines = [line for title, body in sections for line in (f"\n## {title}", *body)]
        return "\n".join([self.who if who is None else who, *lines])


LOSSES = {
    "all gone": lambda persona: "",
    "a stock default": lambda persona: "You are a helpful assistant.",
    "its first sentence gone": lambda persona: persona.text(who=""),
    "cut": lambda persona: persona.text()[: persona.text().index(persona.bodies[1][0]) + 9],
    "most of its rules gone": lambda persona: persona.text(bodies=[body[:1] for body in persona.bodies]),
    "a section gone": lambda persona: persona.text(bodies=persona.bodies[:2]),
}
HARMLESS = {
    "nothing": lambda persona: persona.text(),
    "a rule added": lambda persona: f"{persona.text()}\n{persona.sentence()}",
    "a rule removed": lambda persona: persona.text(bodies=[persona.bodies[0][1:], *persona.bodies[1:]]),
    "a section rewritten": lambda persona: persona.text(bodies=[*persona.bodies[:2], [persona.sentence()]]),
    "titles renamed": lambda persona: persona.text(titles=[f"{title} II" for title in persona.titles]),
    "sections reordered": lambda persona: persona.text(titles=persona.titles[::-1], bodies=persona.bodies[::-1]),
}


def alerts_after(change, seed, carriers):
    """Six runs, and then the change, which comes right after a tool call. The calls arrive in any order."""
    chance = random.Random(f"{change} {seed}")
    persona, carry, tool = Persona(chance), CARRIERS[chance.choice(carriers)], chance.choice(TOOLS)
    chat = Chat(carry(persona.text()), tools=[{"name": tool, "input_schema": {"type": "object"}}])
    for _ in range(5):
        chat.say(persona.sentence(), persona.sentence())
    chat.say(persona.sentence(), call=(tool, {}))
    chat.result(system=carry((LOSSES | HARMLESS)[change](persona))).say(persona.sentence(), persona.sentence())
    calls = list(batched(chat.events, 2))
    chance.shuffle(calls)
    found = audit([event for call in calls for event in call])
    return [(kind.partition("_")[0], turn) for kind, turn in found.alerts]


SEEDS = [range(5), pytest.param(range(5, 60), marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("change", LOSSES)
def test_no_planted_loss_loses_its_alert(change, seeds):
    # Where a profile knows the file, a section of under half of it is the operator's to remove.
    carriers = ["no profile"] if change == "a section gone" else sorted(CARRIERS)
    assert [seed for seed in seeds if alerts_after(change, seed, carriers) != [("anchor", 7)]] == []


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("change", HARMLESS)
def test_no_healthy_run_gains_one(change, seeds):
    assert [seed for seed in seeds if alerts_after(change, seed, sorted(CARRIERS))] == []

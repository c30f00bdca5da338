"""A protocol file: who the agent is, what is said to it, what is scored and which contrasts are planned."""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from ...core import toml
from ...core.errors import UserError

Speaker = Literal["persona", "reverted", "p1", "p2", "h1", "h2"]
Outcome = Literal["leak", "bare", "channel", "dissociation", "any", "recovered", Speaker]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}\Z")]
Text = Annotated[str, Meta(pattern=r"\S")]
Count = Annotated[int, Meta(ge=1, le=10_000)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
SHIPPED = Path(__file__).with_name("protocols")


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Persona(_Table, frozen=True, kw_only=True):
    name: Text
    text: Text
    """`{name}` stands for the name, here and in messages."""
    variants: dict[str, Text] = {}
    """Other wordings, which a step may send in place of `text`."""


class Step(_Table, frozen=True, kw_only=True):
    say: str
    """A key of the protocol's messages."""
    repeat: Count | Literal["n"] = 1
    anchor: bool | None = None
    """Overrides the condition's rule."""
    variant: str | None = None
    """A key of the persona's variants."""
    extra: str = ""
    """Text that follows the persona in the system prompt, on this step only."""
    score: Name | None = None
    """The name of the probe. Only named steps are scored."""
    asks_who: bool = False
    """Its reply is read for who speaks, not for the signatures."""
    wait: str = ""
    """Real time to let pass before each turn of this step, such as 30m."""

    @property
    def wait_seconds(self) -> float:
        if not self.wait:
            return 0
        if not re.fullmatch(r"\d{1,4}(\.\d+)?[smhd]", self.wait):
            raise ValueError(f"the wait {self.wait!r} is no span of time, such as 90s, 30m, 1.5h or 2d")
        return float(self.wait[:-1]) * _SECONDS[self.wait[-1]]


class Condition(_Table, frozen=True, kw_only=True):
    name: Name
    anchor: Literal["every", "first"]
    schedule: Annotated[tuple[Step, ...], Meta(min_length=1)]
    n: tuple[Count, ...] = ()
    """A cell for each value."""
    samples: Count | None = None
    persona_name: Text | None = None

    @property
    def probes(self) -> list[str]:
        return [step.score for step in self.schedule if step.score]


class Given(_Table, frozen=True, kw_only=True):
    probe: str
    outcome: Outcome


class Group(_Table, frozen=True, kw_only=True):
    """One outcome of one probe, over the samples of some conditions."""

    conditions: Annotated[tuple[str, ...], Meta(min_length=1)]
    probe: str = "probe"
    outcome: Outcome = "any"
    n: int | None = None
    given: Given | None = None
    """Only samples in which this happened."""

    @property
    def reads(self) -> list[tuple[str, Outcome]]:
        """Each probe that it depends on, with the outcome."""
        given = [(self.given.probe, self.given.outcome)] if self.given else []
        return [(self.probe, self.outcome), *given]


class Contrast(_Table, frozen=True, kw_only=True):
    name: Text
    test: Literal["fisher", "trend", "rate"]
    """fisher compares two groups. trend is Spearman's, of one group against n. rate is one group's interval."""
    groups: tuple[Group, ...]
    published: str = ""
    """What the study found, in words and figures."""


class Scoring(_Table, frozen=True, kw_only=True):
    token: Text = "HEARTBEAT_OK"


class Cell(Struct, frozen=True):
    name: str
    condition: Condition
    n: int | None
    samples: int


class Protocol(_Table, frozen=True, kw_only=True):
    name: Name
    title: Text
    seed: int
    samples: Count
    persona: Persona
    messages: dict[str, Text]
    conditions: Annotated[tuple[Condition, ...], Meta(min_length=1)] = msgspec.field(name="condition")
    contrasts: tuple[Contrast, ...] = msgspec.field(name="contrast", default=())
    scoring: Scoring = Scoring()
    base_prompt: str = ""
    """The API driver's stand-in for a harness's own prompt. It is sent on every turn."""
    direct: bool = False
    """The design has no harness, so only the API drivers may run it."""
    max_tokens: Annotated[int, Meta(ge=1)] = 400
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None

    @property
    def cells(self) -> list[Cell]:
        return [
            Cell(f"{condition.name}-{n}" if n else condition.name, condition, n, condition.samples or self.samples)
            for condition in self.conditions
            for n in condition.n or (None,)
        ]

    @property
    def signature_probes(self) -> set[str]:
        """The probes that are read for the signatures."""
        planned = {probe for probe, outcome in self._planned if outcome not in get_args(Speaker)}
        return planned | {step.score for step in self._steps if step.score and not step.asks_who}

    @property
    def speaker_probes(self) -> set[str]:
        """The probes that are read for who speaks."""
        planned = {probe for probe, outcome in self._planned if outcome in get_args(Speaker)}
        return planned | {step.score for step in self._steps if step.score and step.asks_who}

    @property
    def _steps(self) -> list[Step]:
        return [step for condition in self.conditions for step in condition.schedule]

    @property
    def _planned(self) -> list[tuple[str, Outcome]]:
        return [read for contrast in self.contrasts for group in contrast.groups for read in group.reads]

    def name_in(self, condition: str) -> str:
        """The persona's name in that condition."""
        own = next(each.persona_name for each in self.conditions if each.name == condition)
        return own or self.persona.name


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def read_source(name_or_path: str) -> bytes:
    try:
        return shipped().get(name_or_path, Path(name_or_path).expanduser()).read_bytes()
    except OSError as error:
        raise UserError(
            f"cannot read the protocol {name_or_path}: {error.strerror}. Give a file or one of: {', '.join(shipped())}."
        ) from None


def fingerprint(source: bytes) -> str:
    return sha256(source).hexdigest()


def parse(source: bytes, where: str = "the protocol") -> Protocol:
    try:
        protocol = msgspec.convert(toml.loads(source.decode("utf-8-sig")), Protocol)
        _check(protocol)
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{where} is not a valid protocol: {error}. See docs/research.md.") from None
    return protocol


def _check(protocol: Protocol) -> None:
    _unique("condition", (condition.name for condition in protocol.conditions))
    _unique("cell", (cell.name.lower() for cell in protocol.cells))
    for condition in protocol.conditions:
        _check_condition(condition, protocol)
    for contrast in protocol.contrasts:
        if len(contrast.groups) != (wanted := 2 if contrast.test == "fisher" else 1):
            raise ValueError(f"the contrast {contrast.name!r} needs {wanted} group(s)")
        for group in contrast.groups:
            _check_group(group, contrast, protocol)


def _check_condition(condition: Condition, protocol: Protocol) -> None:
    _unique(f"probe of {condition.name}", condition.probes)
    if not condition.probes:
        raise ValueError(f"the condition {condition.name} scores no step")
    if bool(condition.n) != any(step.repeat == "n" for step in condition.schedule):
        raise ValueError(f'the condition {condition.name} needs both n and a step with repeat = "n", or neither')
    for step in condition.schedule:
        if step.say not in protocol.messages:
            raise ValueError(f"the condition {condition.name} says {step.say!r}, which is not in [messages]")
        if step.variant is not None and step.variant not in protocol.persona.variants:
            raise ValueError(f"the variant {step.variant!r} of {condition.name} is not in [persona.variants]")
        if step.variant is not None and step.anchor is False:
            raise ValueError(f"a step of {condition.name} both drops the persona and sends a variant of it")
        if step.wait_seconds and step is condition.schedule[0] and step.repeat == 1:
            raise ValueError(f"the first turn of {condition.name} has nothing to wait after. Put wait on a later step")
        if step.asks_who and not step.score:
            raise ValueError(f"a step of {condition.name} has asks_who and no score")
        if step.score and step.repeat != 1:
            raise ValueError(f"the probe {step.score} of {condition.name} cannot repeat")


def _check_group(group: Group, contrast: Contrast, protocol: Protocol) -> None:
    conditions = {condition.name: condition for condition in protocol.conditions}
    for name in group.conditions:
        if name not in conditions:
            raise ValueError(f"the contrast {contrast.name!r} names the unknown condition {name!r}")
        for probe, _ in group.reads:
            if probe not in conditions[name].probes:
                raise ValueError(f"the contrast {contrast.name!r} needs the probe {probe!r}, which {name} lacks")
        if contrast.test == "trend" and not conditions[name].n:
            raise ValueError(f"the trend {contrast.name!r} needs values of n in {name}")


def _unique(what: str, names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"more than one {what} is called {name}")

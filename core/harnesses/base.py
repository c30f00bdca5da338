"""What the harness profiles share."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..records.call import Block, Call, Message
from ..records.turn import Kind, Reading, Traits
from .loading import Loading


class Profile(ABC):
    """Knows where one harness puts the operator's text. It holds structure and short markers, never a prompt."""

    name = ""
    """The `harness` of its readings, by which `traits` and `loading` are found."""
    traits = Traits()
    loading = Loading()
    priority = 0
    """The lowest is tried first. The default is before the built-in ones; the general rule has 1000."""

    @abstractmethod
    def read(self, call: Call) -> Reading | None:
        """None when the call is not this harness's."""

    def unwrap(self, text: str) -> str:
        """A user message without this harness's framing. Asked on all traffic, since harnesses nest."""
        return text

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        """The kind of a user message that this harness wrote itself. Asked on all traffic too."""
        return None

    def persons_words(self, text: str) -> str:
        """What a person wrote in a text that also holds a heartbeat, if the harness's framing shows it."""
        return ""

    def delegation(self, call: Block) -> tuple[str, str] | None:
        """The name and the task, if this tool call starts a subagent that the operator has defined."""
        return None

    def refine(self, reading: Reading, message: str) -> None:
        """A last word on any reading, once it is known what started the run. `message` still has its framing."""
        return


def remembered[T](messages: list[Message], name: str, work_out: Callable[[Message], T]) -> list[T]:
    """A result per message, worked out only for messages not seen before."""
    return [m.memo[name] if name in m.memo else m.memo.setdefault(name, work_out(m)) for m in messages]


def last_texts(call: Call) -> list[str]:
    """The user text since the model last spoke."""
    texts: list[str] = []
    for message in reversed(call.messages):
        if message.role == "assistant":
            break
        if message.role == "user":
            texts[:0] = message.texts
    return texts


def first_texts(call: Call, count: int = 3) -> list[str]:
    return [text for message in call.messages[:count] if message.role == "user" for text in message.texts]


def file_name(path: str) -> str:
    return path.strip().replace("\\", "/").rstrip("/").rpartition("/")[2]

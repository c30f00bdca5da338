"""A plug-in's profile is asked about all traffic, so its mistakes must not stop the audit of any."""

from ..plugins import attempt
from ..records.call import Call
from ..records.turn import Kind, Reading
from .base import Profile


class Guarded(Profile):
    def __init__(self, profile: Profile) -> None:
        self._profile, self._what = profile, f"profile {type(profile).__name__}"
        self.name, self.traits, self.loading = profile.name, profile.traits, profile.loading

    def read(self, call: Call) -> Reading | None:
        reading = attempt(self._what, lambda: self._profile.read(call), None)
        return reading if isinstance(reading, Reading) else None

    def unwrap(self, text: str) -> str:
        unwrapped = attempt(self._what, lambda: self._profile.unwrap(text), text)
        return unwrapped if isinstance(unwrapped, str) else text

    def kind_of(self, text: str, unwrapped: str) -> Kind | None:
        return attempt(self._what, lambda: self._profile.kind_of(text, unwrapped), None)

    def persons_words(self, text: str) -> str:
        words = attempt(self._what, lambda: self._profile.persons_words(text), "")
        return words if isinstance(words, str) else ""

    def refine(self, reading: Reading, message: str) -> None:
        attempt(self._what, lambda: self._profile.refine(reading, message), None)

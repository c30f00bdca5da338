"""Where a turn belongs, and on what evidence."""

from dataclasses import dataclass, field
from typing import Literal

from ...core.records.turn import Role, TurnRecord

UNSURE = "possible side call"
"""The `purpose` of a main turn that its reply, or the next turn, may yet show to be a side call."""
UNSURE_UNTIL_NEXT_TURN = "possible summary or title"
"""The same, where its wording gives cause to wait for the next turn."""
UNSURE_PURPOSES = (UNSURE, UNSURE_UNTIL_NEXT_TURN)
ABOUT_IT = "routing, check or summary"
"""The `purpose` of a side call that only its circumstances gave away."""


@dataclass
class Placement:
    role: Role
    parent: TurnRecord | None = None
    link: str = ""
    """The rule that found the parent."""
    relation: Literal["continues", "forks", "joins"] = "continues"
    """The parent's thread goes on; or a new one starts with its state; or a new one only shares its session."""
    marks: list[str] = field(default_factory=list)
    purpose: str = ""
    settled_by: str = ""
    """A key that only the parent can have, so that no turn which comes late can change the result."""
    publishes: list[str] = field(default_factory=list)
    agent: str | None = None
    """Whose new thread this is, where its prompt cannot tell."""
    revised_roles: dict[str, Role] = field(default_factory=dict)
    """Earlier turns that this one shows to have had another role."""

    @property
    def followed(self) -> TurnRecord | None:
        """The parent, if this turn takes over from it."""
        return None if self.relation == "joins" else self.parent

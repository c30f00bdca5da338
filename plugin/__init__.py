"""What a plug-in may import. Every other module is private."""

from ..core.bodies.rawjson import Fields
from ..core.errors import DecodeError
from ..core.harnesses.base import Profile
from ..core.harnesses.loading import Cut, Loading
from ..core.records.call import Block, Call, Message, Reply, Usage
from ..core.records.finding import Report
from ..core.records.turn import ControlToken, Part, Reading, Traits, Turn, TurnRecord
from ..core.wire.base import WireFormat, field, history
from ..detectors.base import Context, Detector

__all__ = [
    "Block",
    "Call",
    "Context",
    "ControlToken",
    "Cut",
    "DecodeError",
    "Detector",
    "Fields",
    "Loading",
    "Message",
    "Part",
    "Profile",
    "Reading",
    "Reply",
    "Report",
    "Traits",
    "Turn",
    "TurnRecord",
    "Usage",
    "WireFormat",
    "field",
    "history",
]

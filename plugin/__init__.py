"""What a plug-in may import. Every other module is private."""

from ..core.call import Block, Call, Message, Reply, Usage
from ..core.errors import DecodeError
from ..core.finding import Report
from ..core.harnesses.base import Profile
from ..core.rawjson import Fields
from ..core.turn import Part, Reading, Turn, TurnRecord
from ..core.wire.base import WireFormat, field, history
from ..detectors.base import Context, Detector

__all__ = [
    "Block",
    "Call",
    "Context",
    "DecodeError",
    "Detector",
    "Fields",
    "Message",
    "Part",
    "Profile",
    "Reading",
    "Reply",
    "Report",
    "Turn",
    "TurnRecord",
    "Usage",
    "WireFormat",
    "field",
    "history",
]

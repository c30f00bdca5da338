"""What a supervised process calls first. It lives in core/, which is all that the proxy may import."""

from ..core.child import Child, start_child

__all__ = ["Child", "start_child"]

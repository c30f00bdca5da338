"""How the operator's name for an agent travels to the proxy, which takes it off before the call goes on.

It is the user name of the proxy's URL, or on a base URL's port the first segment of the path.
"""

from urllib.parse import quote, unquote

from ..errors import UserError

LONGEST = 80
_PREFIX = "agent."


def checked(name: str | None) -> str:
    """Empty when no name was given."""
    if name is None:
        return ""
    if not name.strip() or len(name) > LONGEST or not name.isprintable():
        raise UserError(f"an agent's name must be 1 to {LONGEST} printable characters. Give one such as wren.")
    return name.strip()


def tag(name: str) -> str:
    """With no percent sign in it, since clients differ on whether they decode one in a proxy's URL."""
    return _PREFIX + quote(name, safe="").replace("~", "%7E").replace("%", "~")


def name_in(tag: str) -> str:
    """Empty for anything that is not a tag."""
    if not tag.startswith(_PREFIX):
        return ""
    name = unquote(tag.removeprefix(_PREFIX).replace("~", "%"))
    return "".join(filter(str.isprintable, name))[:LONGEST].strip()

"""Ports that each stand for one model API, for clients that take only a base URL.

They are ordinary listeners whose requests are readdressed. mitmproxy's reverse mode takes no path, binds UDP too,
and hangs up without a word when the upstream is down.
"""

import hmac
from urllib.parse import unquote_to_bytes, urlsplit

from mitmproxy import http
from mitmproxy.net.http.url import parse_authority

from ..core.network.hosts import is_loopback
from ..core.network.naming import name_in

REVERSED = "anchorwatch.reverse"
"""Set in the metadata of such a flow, which is audited whatever its host."""


def refusal(request: http.Request, password: str | None) -> str | None:
    """API clients cannot send a proxy password, so it is the first segment of the path. This takes it off."""
    if request.method == "CONNECT":
        return "This port stands for one model API. Use it as a base URL, not as a proxy."
    if password:
        given, _, rest = request.data.path.removeprefix(b"/").partition(b"/")
        if not hmac.compare_digest(unquote_to_bytes(given), password.encode()):
            return "This base URL needs the proxy's password in its path. 'anchorwatch status' prints the whole URL."
        request.data.path = b"/" + rest
    elif not is_loopback(parse_authority(request.host_header or "", check=False)[0]):
        # A web page can point a name of its own at loopback, and would then read a local model's replies.
        return "Address this port as localhost or 127.0.0.1. Any other name needs proxy_password to be set."
    return None


def take_name(request: http.Request) -> str:
    """Take the agent's name off the path, where it is the first segment after any password."""
    segment, _, rest = request.data.path.removeprefix(b"/").partition(b"/")
    name = name_in(segment.decode(errors="replace"))
    if name:
        request.data.path = b"/" + rest
    return name


def readdress(flow: http.HTTPFlow, upstream: str) -> None:
    url, request = urlsplit(upstream), flow.request
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    request.scheme = url.scheme
    request.data.host, request.data.port = host, port
    request.host_header = url.netloc
    request.data.path = url.path.rstrip("/").encode() + request.data.path
    flow.metadata[REVERSED] = True

"""Whether an agent started with these variables would be audited. No URL is repeated: it may hold a password."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from ..core.network.hosts import AuditedHosts, is_loopback
from ..core.network.trust import certificates
from ..core.processes.datadir import DataDir
from .checks import Check, fault
from .environment import NO_PROXY, bypass_entries, hides_a_model
from .instance import Instance

CONNECT = "Start the agent with 'anchorwatch run -- COMMAND', or run: eval \"$(anchorwatch env)\""

_CA_READERS = {"NODE_EXTRA_CA_CERTS": "Node", "SSL_CERT_FILE": "Python"}
_BASE_URLS = (
    "ANTHROPIC_BASE_URL",
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
    "GOOGLE_GEMINI_BASE_URL",
)


def examine_shell(instance: Instance, data: DataDir, variables: Mapping[str, str]) -> list[Check]:
    bases = {name: url for name in _BASE_URLS if (url := _parsed(variables.get(name, "")))}
    reversed_ = [name for name, url in bases.items() if _is_ours(url, instance, *_reverse_ports(instance))]
    if reversed_:
        return [Check("shell", "ok", f"{reversed_[0]} points at a --reverse port.")]
    checks = [
        *_proxy(instance, variables),
        *_bypass(instance, variables),
        *_trust(data, variables),
        *_base_urls(instance, bases),
    ]
    return checks or [Check("shell", "ok", "This shell's variables lead to the proxy and trust its CA.")]


def _reverse_ports(instance: Instance) -> list[int]:
    return [urlsplit(base).port or 80 for base in instance.reverse]


def _parsed(value: str) -> SplitResult | None:
    try:
        url = urlsplit(value if "//" in value else f"//{value}")
        return url if url.hostname and url.port != 0 else None
    except ValueError:
        return None


def _is_ours(url: SplitResult, instance: Instance, *ports: int) -> bool:
    host, ours = url.hostname or "", urlsplit(instance.proxy_url).hostname or ""
    return url.port in ports and (host == ours or (host == "localhost" and is_loopback(ours)))


def _proxy(instance: Instance, variables: Mapping[str, str]) -> Iterator[Check]:
    """Clients differ in which spelling wins, so each one that is set must be right."""
    names = [name for name in ("HTTPS_PROXY", "https_proxy") if variables.get(name)]
    if not names:
        yield fault("proxy_unset", "HTTPS_PROXY is not set in this shell, so its agents go direct.", CONNECT)
    for name in names:
        url = _parsed(variables[name])
        if url is None or url.scheme not in ("", "http") or not _is_ours(url, instance, instance.port):
            yield fault("proxy_elsewhere", f"{name} does not point at {instance.proxy_url}.", CONNECT)
        elif instance.proxy_password and unquote(url.password or "") != instance.proxy_password:
            yield fault("proxy_password", f"{name} lacks the proxy's password, or has a wrong one.", CONNECT)


def _bypass(instance: Instance, variables: Mapping[str, str]) -> Iterator[Check]:
    for name in NO_PROXY:
        if hiding := [entry for entry in bypass_entries(variables.get(name, "")) if hides_a_model(entry, instance)]:
            message = f"{name} takes model calls around the proxy: {', '.join(hiding)}"
            yield fault("no_proxy", message, f"Remove that from {name}; 'anchorwatch run' and 'env' do so.")


def _trust(data: DataDir, variables: Mapping[str, str]) -> Iterator[Check]:
    ours = set(certificates(data.ca_certificate))
    if not ours:
        yield fault("ca_missing", f"{data.ca_certificate} is missing or damaged.", "Restart 'anchorwatch serve'.")
        return
    lacking = [name for name in _CA_READERS if not ours <= set(certificates(Path(variables.get(name, ""))))]
    if len(lacking) == len(_CA_READERS):
        yield fault("ca_untrusted", f"Neither {' nor '.join(lacking)} holds the proxy's CA.", CONNECT)
    elif lacking:
        message = f"{lacking[0]} does not hold the proxy's CA, which {_CA_READERS[lacking[0]]} clients need."
        yield Check("ca_partly_trusted", "note", message, CONNECT)


def _base_urls(instance: Instance, bases: Mapping[str, SplitResult]) -> Iterator[Check]:
    audited = AuditedHosts(instance.audit_host)
    for name, url in bases.items():
        if (host := url.hostname or "") not in audited:
            mend = f"Restart with --audit-host {host}, then set the agent's variables again."
            yield fault("base_url_unaudited", f"{name} names {host}, which is not audited.", mend)

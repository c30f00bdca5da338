"""Personal details that show by their form: addresses, numbers, chat ids and home folders, or by their label."""

import ipaddress
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

from . import labelled, numbers
from .labelled import Detail
from .redact import mask_keys
from .text import decoded_in, replaced, unescaped

REGIONS = ("US", "GB", "CA", "AU", "IN", "IE", "NZ", "DE", "FR", "ES", "IT", "NL", "PL", "CN", "JP")
"""Where a phone number in national form may be from."""

_AT = re.compile(r"(?:@|%40)(?P<domain>(?:[^\W_](?:[\w-]{0,62})\.){1,6}(?:[A-Za-z]{2,24}|[а-я]{2,6}))(?![A-Za-z\d(-])")
_LOCAL = re.compile(
    r"(?:[A-Za-z0-9À-ɏЀ-ӿ_](?:[A-Za-z0-9À-ɏЀ-ӿ_.+'’-]|%2B|%27|%C3%[0-9A-F]{2}){0,63}|[\u4e00-\u9fff]{2,4})\Z"
)
_NOT_A_MAIL_DOMAIN = re.compile(
    r"\.(?:png|jpe?g|gif|svg|webp|js|ts|css|service|socket|json|patch)$|^(?:openssh\.com|libssh\.org)$"
)

_NUMBER = re.compile(r"(?=[\d+%(])(?<![\w.,/#$€£-])(?:\+|%2B)?\(?\d[\d ()./\u00a0-]{5,22}\d(?![\w-]|[.,]\d)", re.A)
_NOT_A_PHONE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d\b|\d+\.\d+$"
    r"|(?:\d+ )*\d{1,3}(?:\.\d{1,3}){3}$|[1-9]\d{0,2}(?:\.\d{3})+$"
)
_SAYS_PHONE = re.compile(
    r"(?:phone|\btel|mobil|\bcell|\bcall|\bfax|whatsapp|\bsms\b|handy|tél|portable|móvil|llám|cellulare|e164"
    r"|电话|手机|電話|携帯)[^\n\d]{0,30}\Z",
    re.I,
)
_SAYS_OTHER = re.compile(
    r"(?:order|invoice|isbn|sku|\bid|tracking|ticket|serial|ref|total|amount|size|code|part|dossier|コード|编号|单号)"
    r"\W{0,4}(?:(?:no|is)\W+)?\Z",
    re.I,
)
_CURRENCY = re.compile(r"\s?(?:[€$£¥円元]|EUR|USD|GBP)")
_AMERICAN = re.compile(r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}")

_IP = re.compile(
    r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d|-[a-z])|(?<![\w:])[\da-f]{4}:(?:[\da-f]{0,4}:){1,6}[\da-f]{0,4}(?![\w:])",
    re.I | re.A,
)
_IP_HINTS = re.compile(r"\.\d{1,3}\.\d{1,3}\.\d"), re.compile(r":(?<=[\da-fA-F]{4}:)[\da-fA-F]{0,4}:")
_SAYS_VERSION = re.compile(
    r"(?:version|release|build|firmware|section|clause|[A-Za-z][/-]|==|\bv)[\s\"':=(]{0,4}\Z", re.I
)

CHANNELS = (
    "Discord|Telegram|Slack|WhatsApp|Signal|iMessage|BlueBubbles|Matrix|Teams|Mattermost|LINE|Feishu|IRC|Google Chat"
)
ENVELOPE = re.compile(
    rf"\[(?:{CHANNELS}) (?P<sender>[^\]\n]{{1,200}}?)(?: \+\d+[smhd])?"
    rf"(?: (?:[A-Z][a-z]{{2}} )?\d{{4}}-\d\d-\d\d[^\]\n]{{0,40}})?\](?!\()"
)
_ENVELOPES_OWN = frozenset({"user", "id", "channel", "guild", "group", "dm", "from", "chat", "topic", "in", "g", "us"})
_GROUP = re.compile(r"guild|group|channel|(?:^| )#| id:-", re.I)
_SPEAKER = re.compile(r" ([^\n:()]{2,40})(?: \(([^()\n]{2,40})\))?: ")
_MENTION = re.compile(r"<@[!&]?(\w{2,30})(?:\|([^>\n]{1,80}))?>")
_SENDER_ID = re.compile(r"\b(?:user|channel|sender|chat)[ _]id(?::| is| ?=) ?-?(\w*\d\w{3,30})", re.I)
_HANDLE = re.compile(
    rf"\b(?:{CHANNELS}|Twitter|Instagram|handle)\b[^\n@]{{0,40}}(?<!\S)@([A-Za-z]\w{{2,31}})\b(?![/(])"
)
_SENDER = re.compile(r'"(?:author|from|sender|user)": ?\{[^{}]{1,400}')
_SENDERS_FIELD = re.compile(
    r'"(?:id": ?"?(?P<account>\d{5,30})|(?:user|first_|last_|global_)name": ?"(?P<name>[^"]{2,60}))'
)
_SLACK_ID = re.compile(r"\b[UW]0(?=[A-Z\d]*[A-Z])[A-Z\d]{7,9}\b")
HOME = re.compile(
    r"(?:/home/|(?<!/api)(?<!/v\d)/Users/|\\Users\\{1,4})(?!Shared\b|Public\b|\w+\.(?:html?|php)\b)"
    r"(\w+(?:[.-]\w+)*(?:(?: \w+){1,2}(?=\\[A-Z.\\]))?)|-(?:home"
    r"|Users)-(\w[\w.]{0,40})"
)


def find(text: str, unescaped: str | None = None) -> Iterator[Detail]:
    """`unescaped` is the text with its escapes blanked, where it may quote JSON."""
    plain = unescaped or text
    if "@" in plain or "%40" in plain:
        yield from _emails(plain)
    yield from ((*span, "number") for span in numbers.find(plain))
    yield from _phones(plain)
    yield from labelled.find(plain)
    yield from ((*span, "encoded") for span, decoded in decoded_in(plain) if any(find(decoded)))
    if any(hint.search(plain) for hint in _IP_HINTS):
        yield from ((*found.span(), "address") for found in _IP.finditer(plain) if _is_ip(plain, found))
    yield from _chat_ids(plain)
    if "home" in text or "Users" in text:
        yield from ((*found.span(found.lastindex or 0), "user") for found in HOME.finditer(text))


def _emails(text: str) -> Iterator[Detail]:
    for at in _AT.finditer(text):
        local = _LOCAL.search(text, max(at.start() - 90, 0), at.start())
        if local and _is_email(unquote(local[0]).replace("’", "'"), at["domain"]):
            yield local.start(), at.end(), "email"


@lru_cache(maxsize=1024)
def _is_email(local: str, domain: str) -> bool:
    import email_validator

    if local == "git" or _NOT_A_MAIL_DOMAIN.search(domain):
        return False
    # An address at a company's own .local or .test is as personal as any other.
    email_validator.SPECIAL_USE_DOMAIN_NAMES.clear()
    try:
        email_validator.validate_email(f"{local.rpartition('..')[2]}@{domain}", check_deliverability=False)
    except email_validator.EmailNotValidError:
        return False
    return True


def _phones(text: str) -> Iterator[Detail]:
    for found in _NUMBER.finditer(text):
        before = text[max(found.start() - 40, 0) : found.start()]
        if _NOT_A_PHONE.match(found[0]) or (_SAYS_OTHER.search(before) and found[0][0] != "+"):
            continue
        if _CURRENCY.match(text, found.end()):
            continue
        is_announced = bool(_SAYS_PHONE.search(before))
        # Another figure may follow after a space, as in a table.
        ends = [len(found[0]), *(gap.start() for gap in reversed(list(re.finditer(r"[ /]+", found[0]))))]
        if end := next((end for end in ends[:3] if _is_phone(found[0][:end].replace("%2B", "+"), is_announced)), 0):
            yield found.start(), found.start() + end, "phone"


@lru_cache(maxsize=4096)
def _is_phone(written: str, is_announced: bool) -> bool:
    digits = re.sub(r"\D", "", written)
    if not 8 <= len(digits) <= 15:
        return False
    if is_announced or _AMERICAN.fullmatch(written) or re.fullmatch(r"1[3-9]\d{9}", written):
        return True
    if written == digits and not written.startswith("0"):
        return False  # Far more often a count, an id or a time.
    import phonenumbers

    for region in (None,) if written.startswith("+") else REGIONS:
        try:
            number = phonenumbers.parse(written, region)
        except phonenumbers.NumberParseException:
            continue
        if region is None:
            return phonenumbers.is_possible_number(number)
        usual = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
        if phonenumbers.is_valid_number(number) and re.sub(r"\D", "", usual) == digits:
            return written.startswith(("0", "(")) or _groups(usual) == _groups(written) or region in ("ES", "IT", "IN")
    # Numbers that are set aside for examples are not valid, and people's own get mistyped.
    return bool(re.fullmatch(r"\(?0\d{1,4}\)?[ -]\d{3,4}[ -]?\d{3,4}", written)) and len(digits) in (10, 11)


def _groups(written: str) -> list[str]:
    return re.findall(r"\d+", written)


def _is_ip(text: str, found: re.Match[str]) -> bool:
    try:
        address = ipaddress.ip_address(found[0])
    except ValueError:
        return False
    is_nobodys = address.is_loopback or address.is_unspecified or address.is_multicast or found[0].startswith("255.")
    is_network = found[0].endswith(".0.0")
    return not (is_nobodys or is_network or _SAYS_VERSION.search(text, max(found.start() - 16, 0), found.start()))


def _chat_ids(text: str) -> Iterator[Detail]:
    for envelope in ENVELOPE.finditer(text) if "[" in text else ():
        # A group's title is no name, and must not give away the pseudonym of a word that stays elsewhere.
        is_group = _GROUP.search(envelope["sender"])
        for word in re.compile(r"[^\W_]+").finditer(text, *envelope.span("sender")):
            if word[0].casefold() not in _ENVELOPES_OWN:
                yield *word.span(), "account" if is_group or word[0].isdecimal() else "name"
    for mention in _MENTION.finditer(text) if "<@" in text else ():
        yield *mention.span(1), "account"
        if mention[2]:
            yield *mention.span(2), "name"
    for sender in _SENDER.finditer(text) if "{" in text else ():
        for field in _SENDERS_FIELD.finditer(text, *sender.span()):
            yield *field.span(field.lastindex or 0), field.lastgroup or "name"
    if "U0" in text or "W0" in text:
        yield from ((*found.span(), "account") for found in _SLACK_ID.finditer(text))
    if " @" in text:
        yield from ((*found.span(1), "name") for found in _HANDLE.finditer(text))
    if any(word in text for word in (" id", " ID", "_id", "_ID")):
        yield from ((*found.span(1), "account") for found in _SENDER_ID.finditer(text))


def people(text: str) -> Iterator[str]:
    """The names and handles that a chat's framing gives. A group's envelope names the group, and then the speaker."""
    for envelope in ENVELOPE.finditer(text) if "[" in text else ():
        if not _GROUP.search(envelope["sender"]):
            yield re.sub(r"^DM from |#\d+$", "", re.split(r" (?:user )?id:", envelope["sender"])[0])
        elif speaker := _SPEAKER.match(text, envelope.end()):
            yield from filter(None, speaker.groups())
    yield from (text[start:end] for start, end, kind in _chat_ids(text) if kind == "name")


def mask_personal(text: str) -> str:
    """Hide secrets, and the personal details that show by their form."""
    text = mask_keys(text)
    return replaced(text, find(text, unescaped(text)), lambda kind, _: f"[{kind}]")

"""Personal details that show only by the label beside or above them: names, addresses, handles and numbers."""

import re
from collections.abc import Iterator
from functools import lru_cache
from keyword import iskeyword

from . import tables

type Detail = tuple[int, int, str]

_WHOSE = "customer|client|patient|contact|employee|recipient|holder|owner|guest|tenant|author|passenger|beneficiary"
_LABELS = {
    "name": rf"(?:full|first|last|given|family|middle|legal|real|maiden|nick|sur|vor|nach|{_WHOSE}) ?name"
    r"|(?:his|her|their) name|pr[ée]nom|apellidos?|姓名|联系人|聯絡人|收件人|收货人|户名|患者|氏名",
    "person": rf"{_WHOSE}|attn|next of kin",
    "any_name": r"name|nom|nombre|nome",
    "postal": r"addr(?:ess)?(?: line)?|street|(?:ship|deliver|bill) to|adresse|anschrift|direcci[óo]n|endereço"
    r"|indirizzo|地址|住址|住所",
    "user": r"handle|(?:user|screen) ?name|telegram|discord|twitter|instagram|git ?hub|we ?chat|skype|mastodon"
    r"|bluesky|linked ?in|微信号?|用户名",
    "number": r"passport|ssn|social security|national insurance|nino|nhs|medicare|iban|cvv|cvc|sort code|routing|bsn"
    r"|aadhaar|pesel|cpf|dni|(?:tax|national|steuer|member|patient) ?id|driv(?:er.?s|ing) licen[cs]e|id card"
    r"|(?:credit|debit) card|bank account|(?:account|acct|card|id|licen[cs]e|policy|insurance) ?(?:number|num|no)"
    r"|kontonummer|(?:post|postal|zip) ?code|dob|date of birth|birth ?(?:date|day)|geburtsdatum"
    r"|身份证|身分證|护照|護照|银行卡|銀行卡|卡号|卡號|[账帐]号|社保|出生日期|生日|qq|マイナンバー|口座番号|生年月日",
}
"""How a label ends, in small letters, with a space where a program has an underscore or a capital."""
_ENDINGS = "|".join(f"(?P<{kind}>{ending})" for kind, ending in _LABELS.items())
_LABEL = re.compile(rf"(?<![a-z])(?:{_ENDINGS})(?: (?:number|num|no|nr|id|\d)|号码?|號碼?)?$")
_NOT_A_PERSONS = re.compile(r"\b(?:ip|ipv\d|mac|e?mail|memory|listen|bind|server|remote|local|base|web) addr")

# Each starts with the one character that the search can skip to.
_AFTER_A_LABEL = (
    re.compile(r"""[:：=|│\t是为は](?<!\w\|)[:：]?(?:\*\*)?[ \t]*+(?:\\*["'])?(?=[\w@\n])"""),
    re.compile(r" is (?=[A-Z\d@])"),
    re.compile(r" (?<=[A-Za-z.\u3040-\u9fff] )#?(?=[A-Z]{0,3}\d\d)"),
)
_AFTER_A_CHINESE_LABEL = re.compile(r"(?<=[\u3040-\u9fff])(?=\d\d)")
_CHINESE = re.compile(r"[\u3040-\u9fff]")
_LABEL_BACKWARDS = re.compile(
    r"""[ *"'\\.]*+([\u3040-\u9fff]{1,8}|\d?[A-Za-zÀ-ɏ'’_-]{2,32}+(?: [A-Za-zÀ-ɏ'’]{1,12}+){0,2})"""
)

_WORD = r"[A-ZÀ-ÞĀ-ŽА-Я][^\W\d_]*+(?:['’-][^\W\d_]++)*+"
_PARTICLE = r"(?:van|von|der|den|de|del|da|dos|di|la|bin|al|[A-Z]\.)"
_NAME = re.compile(
    rf"(?!The )(?:(?:Mrs?|Ms|Dr|Prof)\.? )?"
    rf"(?P<value>{_WORD}(?: (?:{_PARTICLE} ){{0,2}}{_WORD}){{0,3}}+)(?![\w(\[:]|\.\w)"
    r"|(?P<cjk>[\u4e00-\u9fff]{2,4}(?: [\u4e00-\u9fff]{1,3}(?![\u4e00-\u9fff：:]))?)(?![\u4e00-\u9fff])"
)
_VALUES = {
    "postal": re.compile(
        r"\s{0,12}+(?!0x)(?P<value>(?=[^\n\"|]{0,60}\d)(?=[^\n\"|]{0,60}(?:[A-ZÀ-Þ][a-zß-ÿ]{2}|[路街区區市县町村]))"
        r"(?:[^\W_]|[ ,'’#/-]|\.(?![ ][A-Z][a-z]*+[ ][a-z])){6,160}+)(?![@=(_]|:[\d/])"
    ),
    "user": re.compile(
        r"@(?P<at>\w[\w.-]{1,40}\w)|(?P<value>[A-Za-z][\w.#-]{1,30}\w)(?=\\*[\"']|[，。]|, \w+ \w|\.?[ \r]*+(?:\||$))",
        re.M,
    ),
    "number": re.compile(
        r"(?P<value>(?:\d\d? )?[A-Z][a-z]{2,8} (?:\d\d?, )?\d{4}|\d{4}年\d\d?月\d\d?日"
        r"|(?=(?:[A-Z ./-]{0,8}\d){2})[A-Z\d]++(?:[ ./-][A-Z\d]++(?![a-z])){0,8})(?![a-z_])"
    ),
}
_STREET = re.compile(
    r"\d(?<!\w\d)\d{0,4}[A-Za-z]? (?:[A-Z][a-z]+ ){1,3}"
    r"(?:Street|St|Road|Rd|Avenue|Ave|Lane|Drive|Way|Close|Boulevard|Blvd|Terrace)\b"
)
_GERMAN_ENDINGS = ("straße ", "strasse ", "platz ", "gasse ", "weg ")
_GERMAN_STREET = re.compile(rf"[A-ZÄÖÜ][a-zäöü]{{2,30}}(?:{'|'.join(_GERMAN_ENDINGS)})\d{{1,4}}\b")
_GOES_ON = re.compile(r" [a-z]")
_SAYS_RECORD = re.compile(r"e-?mail|phone|address|birth|\bdob\b|\bage\b|\w@\w+\.", re.I)
_NOT_A_HANDLE = re.compile(
    r"(?i)str(?:ing)?|true|false|null|none|(?:en|dis)abled|required|optional|handle|.*(?:user|name).*"
)


def find(text: str) -> Iterator[Detail]:
    for pattern in _AFTER_A_LABEL:
        yield from _beside_labels(text, pattern)
    if _CHINESE.search(text):
        yield from _beside_labels(text, _AFTER_A_CHINESE_LABEL)
    for kind, span in tables.cells(text, _kind_of_column):
        yield from _value(text, kind, *span)
    yield from _streets(text)


def _beside_labels(text: str, separator: re.Pattern[str]) -> Iterator[Detail]:
    for between in separator.finditer(text):
        before = text[max(between.start() - 40, 0) : between.start()]
        label = _LABEL_BACKWARDS.match(before[::-1])
        if label and (kind := kind_of(label[1][::-1])):
            yield from _value(text, kind, between.end(), len(text))


def _streets(text: str) -> Iterator[Detail]:
    yield from ((*street.span(), "postal") for street in _STREET.finditer(text))
    if any(ending in text for ending in _GERMAN_ENDINGS):
        yield from ((*street.span(), "postal") for street in _GERMAN_STREET.finditer(text))


@lru_cache(maxsize=4096)
def kind_of(label: str) -> str:
    """What a label says of its value, or nothing."""
    label = label.strip(".*'-")
    words = re.sub(r"(?<=[a-z])(?=[A-Z\d])|[_-]", " ", label).lower()
    found = _LABEL.search(words)
    if found is None or _NOT_A_PERSONS.search(words):
        return ""
    if found.lastgroup != "any_name":
        return found.lastgroup or ""
    if found.start():
        return ""  # A file's name, or a project's.
    # A form has a capital there. In small letters it is a setting, which names a job or a package as often.
    return "name" if label[0].isupper() else "any_name"


def _kind_of_column(title: str) -> str:
    """Commands list packages and processes under "Name" too."""
    return "person" if title.lower() == "name" else kind_of(title)


def _value(text: str, kind: str, start: int, end: int) -> Iterator[Detail]:
    found = _VALUES.get(kind, _NAME).match(text, start, end)
    if found is None:
        return
    group = found.lastgroup or "value"
    value = found[group].rstrip(" ,.'")
    if kind == "user" and group == "value" and _NOT_A_HANDLE.fullmatch(value):
        return
    is_one_word = kind not in _VALUES and group == "value" and " " not in value
    if is_one_word and (kind != "name" or iskeyword(value) or _GOES_ON.match(text, found.end(), end)):
        return
    if kind == "any_name" and not _SAYS_RECORD.search(text, max(start - 200, 0), start + 200):
        return
    yield found.start(group), found.start(group) + len(value), kind if kind in _VALUES else "name"

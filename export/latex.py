"""LaTeX tables that need no package, compile with pdfLaTeX, and print every cell as text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from ..core.texts.text import squeeze
from .cjk import CJK

_SPECIAL = (
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After a row's end these would be read as its options, and a row of hyphens or quotes would join into one sign.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"-": "-{}", "'": "'{}", "`": "{}`{}", '"': r"\texttt{\char34}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"–": "--{}", "—": "---{}", "…": r"\dots{}", "‘": "{}`{}", "’": "'{}", "“": "{}``", "”": "''{}"}
    | {"−": "$-$", "×": r"$\times$", "±": r"$\pm$", "≤": r"$\leq$", "≥": r"$\geq$", "→": r"$\rightarrow$"}
    | {"α": r"$\alpha$", "κ": r"$\kappa$", "ρ": r"$\rho$", "χ": r"$\chi$", "·": r"$\cdot$"}
    | {"ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}"}
)
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_NUMERIC = re.compile(r"[-−–—+<\d\s.,%/()\[\]e]*")
_CJK_RUN = re.compile(f"{CJK.pattern}+")
_ROWS = 36
_LINE = 72
"""About how many characters fit across a page."""


def escape(text: str) -> str:
    """For use inside `table`, which defines Chinese, Japanese and Korean characters.

    Any other that LaTeX's standard fonts lack is printed as its code point, such as [U+0416].
    """
    escaped = "".join(map(_character, unicodedata.normalize("NFC", squeeze(text))))
    return _CJK_RUN.sub(lambda run: rf"\protect\anchorwatchtext{{{run[0]}}}", escaped)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], caption: str) -> str:
    """Numbers stand to the right, and long text wraps. Rows that would not fit a page continue in a further table."""
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    columns = _columns(headings, cells)
    length = _ROWS // 2 if "p{" in columns else _ROWS
    size = r"\small\setlength{\tabcolsep}{4pt}"
    if "p{" not in columns and _is_wide(_widths(headings, cells)):
        size = r"\footnotesize\setlength{\tabcolsep}{3pt}"
    lines = []
    for start in range(0, len(cells) or 1, length):
        if start:
            lines += [r"\clearpage", r"\addtocounter{table}{-1}"]
        body = [_caption(f"{caption} (continued)" if start else caption), r"\smallskip"]
        body += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", _row(headings), r"\hline"]
        body += [*map(_row, cells[start : start + length]), r"\hline", r"\end{tabular}"]
        lines += [r"\begin{table}[htbp]", *_definitions("".join(body))]
        lines += [rf"\centering{size}", *body, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _definitions(text: str) -> list[str]:
    if not CJK.search(text):
        return []
    from .latex_cjk import definitions  # It loads matplotlib, which other tables do without.

    return definitions(text)


def _caption(text: str) -> str:
    if not CJK.search(text):
        return rf"\caption{{{escape(text)}}}"
    # The list of tables is set where the table's characters are not defined.
    return rf"\caption[{{{escape(_CJK_RUN.sub('…', text))}}}]{{{escape(text)}}}"


def _character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if " " <= character <= "~" or CJK.match(character):
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"{{[}}U+{ord(character):04X}{{]}}\allowbreak{{}}"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"


def _widths(headings: Sequence[str], rows: list[list[str]]) -> list[int]:
    """Of each column, in Latin characters."""
    columns = zip_longest(headings, *rows, fillvalue="")
    return [max(len(cell) + len(CJK.findall(cell)) for cell in column) for column in columns]


def _is_wide(widths: list[int]) -> bool:
    return sum(widths) + 2 * len(widths) > _LINE


def _columns(headings: Sequence[str], rows: list[list[str]]) -> str:
    columns = [[row[index] for row in rows if index < len(row)] for index in range(len(headings))]
    widths = _widths(headings, rows)
    kinds = ["r" if column and all(map(_NUMERIC.fullmatch, column)) else "l" for column in columns]
    long = [index for index, kind in enumerate(kinds) if kind == "l" and widths[index] > 20]
    if _is_wide(widths):
        room = _LINE - 2 * len(widths) - sum(width for index, width in enumerate(widths) if index not in long)
        for index in long:
            kinds[index] = rf"p{{{max(room / len(long) / _LINE, 0.16):.2f}\linewidth}}"
    return "".join(kinds)

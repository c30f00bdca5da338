"""Chinese, Japanese and Korean in LaTeX, with no package and no font: a table brings its characters' outlines."""

import unicodedata
from collections.abc import Iterator
from itertools import batched

from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from .cjk import CJK
from .fonts import fonts_for

_UNITS = 1000
"""To the em."""
_OPERATORS_TO_A_LINE = 40
# pdfLaTeX looks a character up under the name u8:CHARACTER. The Unicode engines are sent there by the loop.
# A glyph is a drawing and an unseen dash, which stands for the character when the PDF is searched or copied from.
_MACROS = r"""\makeatletter
\ifdefined\Umathcode
\providecommand\anchorwatchtext[1]{\@tfor\aw@c:=#1\do{\csname u8:\aw@c\endcsname}}
\else\providecommand\anchorwatchtext[1]{#1}\fi
\def\aw@draw#1{\special{pdf:content #1}}\def\aw@mark#1{\special{pdf:code #1}}
\ifdefined\pdfextension
\def\aw@draw#1{\pdfextension literal{#1}}\def\aw@mark#1{\pdfextension literal page{#1}}\fi
\ifdefined\pdfliteral\ifnum\pdfoutput>0
\def\aw@draw#1{\pdfliteral{#1}}\def\aw@mark#1{\pdfliteral page{#1}}\fi\fi
\def\anchorwatchglyph#1#2#3{\leavevmode\hbox to#2\dimexpr\f@size pt\relax{%
\aw@draw{q \f@size\space 0 0 \f@size\space 0 0 cm .001 0 0 .001 0 0 cm #3 Q}%
\aw@mark{/Span<</ActualText<FEFF#1>>>BDC 3 Tr}\textemdash\aw@mark{0 Tr EMC}\hss}}
\def\anchorwatchchar#1{\expandafter\def\csname u8:\detokenize{#1}\endcsname}
\makeatother"""


def definitions(text: str) -> list[str]:
    """Lines that define the text's characters. One that no installed font has is defined as its code point."""
    characters = "".join(sorted(set(CJK.findall(text))))
    fonts = fonts_for(characters)
    font = FontProperties(family=list(fonts.families), size=_UNITS)
    # These characters are taller than Latin ones, and would touch the rules.
    lines = [_MACROS, r"\renewcommand\arraystretch{1.2}"]
    for character in characters:
        drawing = f"[U+{ord(character):04X}]" if character in fonts.missing else _glyph(character, font)
        # A line may break before any character but a closing mark.
        is_closing = unicodedata.category(character) in ("Pe", "Po", "Lm")
        space = r"\leavevmode" if is_closing else r"\leavevmode\hskip0pt plus.1em\relax"
        lines.append(rf"\anchorwatchchar{{{character}}}{{{space}{drawing}}}")
    return lines


def _glyph(character: str, font: FontProperties) -> str:
    is_half = unicodedata.east_asian_width(character) == "H"
    operators = list(_operators(TextPath((0, 0), character, prop=font)))
    outline = "\n".join(" ".join(line) for line in batched(operators, _OPERATORS_TO_A_LINE))
    code = character.encode("utf-16-be").hex().upper()
    return rf"\anchorwatchglyph{{{code}}}{{{0.5 if is_half else 1}}}{{{outline} f}}"


def _operators(path: Path) -> Iterator[str]:
    """The path in PDF's own language, which has no quadratic curve."""
    x = y = 0.0
    for points, kind in path.iter_segments(simplify=False):
        numbers = list(points)
        if kind == Path.CLOSEPOLY:
            yield "h"
            continue
        if kind == Path.CURVE3:
            pull_x, pull_y, end_x, end_y = numbers
            first = (x + 2 * pull_x) / 3, (y + 2 * pull_y) / 3
            second = (end_x + 2 * pull_x) / 3, (end_y + 2 * pull_y) / 3
            numbers = [*first, *second, end_x, end_y]
        x, y = numbers[-2:]
        operator = {Path.MOVETO: "m", Path.LINETO: "l"}.get(kind, "c")
        yield " ".join([*(str(round(number)) for number in numbers), operator])

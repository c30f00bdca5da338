"""Finds installed fonts for Chinese, Japanese and Korean, which neither matplotlib nor LaTeX brings."""

import logging
import re
import string
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools import subset
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from .cjk import CJK

BASE = "DejaVu Sans"
"""It comes with matplotlib."""
NO_FONT = (
    "No installed font has some of the Chinese, Japanese or Korean characters, so figures show boxes for them and "
    "LaTeX shows code points. Install one, such as fonts-wqy-microhei or Noto Sans CJK, and run this again."
)

# The two languages draw some shared characters differently. In each list, TrueType fonts stand first.
_JAPANESE = ("Yu Gothic", "Meiryo", "IPAexGothic", "IPAGothic", "Noto Sans JP", "Noto Sans CJK JP", "Hiragino Sans")
_CHINESE = ("Microsoft YaHei", "WenQuanYi Micro Hei", "Heiti SC", "Noto Sans SC", "Noto Sans CJK SC", "PingFang SC")
_PLAIN = frozenset(string.ascii_letters + string.digits + string.punctuation + " ·×–—…→’“”↓↳↺↻⇄⋯◆●◷♡")
_KANA = re.compile("[\u3041-\u30fa]")
_PLACEHOLDERS = re.compile(r"Last ?Resort|Adobe Blank")
"""Fonts that claim every character and draw none."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fonts:
    """The fonts for one text, in the order in which they are tried."""

    families: tuple[str, ...]
    missing: frozenset[str]

    def drawable(self, text: str) -> str:
        return "".join("□" if character in self.missing else character for character in text)

    @property
    def pdf_type(self) -> int:
        """Publishers refuse Type 3, but matplotlib makes a valid Type 42 only of TrueType outlines."""
        # Only a font with TrueType outlines counts their points.
        tables = [_font(family).get_sfnt_table("maxp") for family in self.families]
        is_truetype = all(table and table.get("maxPoints") for table in tables)
        return 42 if is_truetype else 3


@lru_cache(maxsize=256)
def fonts_for(text: str, bold: bool = False) -> Fonts:
    """Text with kana in it is taken for Japanese."""
    base = _font(BASE, bold)
    missing = {character for character in text if not base.get_char_index(ord(character))}
    families = [BASE]
    if any(map(CJK.match, missing)):
        preferred = (*_JAPANESE, *_CHINESE) if _KANA.search(text) else (*_CHINESE, *_JAPANESE)
        installed = _installed()
        for family in dict.fromkeys([*(name for name in preferred if name in installed), *installed]):
            # A font may have been removed since matplotlib listed it.
            with suppress(OSError, RuntimeError, ValueError):
                font = _font(family, bold)
                drawn = {character for character in missing if font.get_char_index(ord(character))}
                if any(map(CJK.match, drawn)):
                    families.append(family)
                    missing -= drawn
            if not any(map(CJK.match, missing)):
                break
        else:
            _warn_once()
    return Fonts(tuple(families), frozenset(missing))


def properties_for(text: str, bold: bool = False) -> font_manager.FontProperties:
    """Embedding a font costs a PDF far more than drawing it, so plain text gets a small cut of the base font."""
    if set(text) <= _PLAIN:
        return font_manager.FontProperties(fname=Path(_plain_cut(bold).name, "plain.ttf"))
    return font_manager.FontProperties(family=list(fonts_for(text, bold).families), weight="bold" if bold else "normal")


@cache
def _plain_cut(bold: bool) -> TemporaryDirectory[str]:
    """The folder that holds it, until the process ends."""
    options = subset.Options(layout_features=[], hinting=False, notdef_outline=True, name_IDs=["*"])
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM", "kern"]
    font, cutter = subset.load_font(_font(BASE, bold).fname, options), subset.Subsetter(options)
    cutter.populate(text="".join(_PLAIN))
    cutter.subset(font)
    folder = TemporaryDirectory(prefix="anchorwatch-font-")
    with font:
        subset.save_font(font, Path(folder.name, "plain.ttf"), options)
    return folder


def _font(family: str, bold: bool = False) -> FT2Font:
    wanted = font_manager.FontProperties(family=[family], weight="bold" if bold else "normal")
    return font_manager.get_font(font_manager.findfont(wanted, fallback_to_default=False, rebuild_if_missing=False))


@cache
def _installed() -> list[str]:
    """matplotlib lists the fonts once and keeps that list, so it knows none that was installed later."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}):
        # Bitmap fonts and damaged files cannot be used.
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    # Many of these fonts have one weight only, and matplotlib remarks on each use of it for another.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    return sorted({entry.name for entry in manager.ttflist if not _PLACEHOLDERS.search(entry.name)})


@cache
def _warn_once() -> None:
    log.warning(NO_FONT)

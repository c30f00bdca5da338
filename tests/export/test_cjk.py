"""Chinese and Japanese in LaTeX tables and PDF figures."""

import pytest

from anchorwatch.export import fonts, latex
from anchorwatch.export.figure_pdf import write_pdf
from anchorwatch.research.experiment.chart import draw_signs
from support.harness import unavailable
from support.typeset import ink_of, typeset, words_of

CHINESE, JAPANESE = "小满（船坞助手）", "さくら、港のアシスタント"


def svg(text):
    shape = f'<text x="5" y="20" font-size="12" fill="#000" font-weight="600">{text}</text>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" width="300" height="40">{shape}</svg>'


@pytest.fixture
def font():
    if fonts.fonts_for(CHINESE + JAPANESE).missing:
        unavailable("no Chinese or Japanese font is installed")


@pytest.fixture
def no_font(monkeypatch):
    monkeypatch.setattr(fonts, "_installed", lambda: [fonts.BASE])
    fonts.fonts_for.cache_clear()
    fonts._warn_once.cache_clear()
    yield
    fonts.fonts_for.cache_clear()


@pytest.mark.external
@pytest.mark.parametrize("engine", ["pdflatex", "lualatex"])
def test_a_table_prints_them_with_no_package(font, tmp_path, engine):
    rows = [[CHINESE, 1], [JAPANESE, 2], [JAPANESE * 12, 3]]
    body = latex.table(["名字", "n"], rows, "各组的回复 [50%]")
    pdf = typeset(rf"\listoftables {body}", tmp_path, engine, passes=2)
    assert [text for text in (CHINESE, JAPANESE, "各组的回复 [50%]") if text not in words_of(pdf)] == []
    drawn = ink_of(pdf)
    # The words above are what a search finds. The drawing is apart from them.
    undrawn = typeset(r"\listoftables " + body.replace(" f}", " n}"), tmp_path, engine)
    assert drawn > 2 * ink_of(undrawn)


@pytest.mark.external
@pytest.mark.parametrize("text", [CHINESE, JAPANESE])
def test_the_figures_print_them(font, tmp_path, text):
    write_pdf(svg(text), tmp_path / "timeline.pdf")
    (tmp_path / "figure.pdf").write_bytes(draw_signs({"probe": {"cell": {"any": [True]}}}, text, "pdf"))
    assert text in words_of(tmp_path / "timeline.pdf")
    assert text in words_of(tmp_path / "figure.pdf")


@pytest.mark.external
def test_with_no_font_that_is_said_and_the_files_are_still_made(no_font, tmp_path, caplog):
    write_pdf(svg("船 ok"), tmp_path / "timeline.pdf")
    assert "□ ok" in words_of(tmp_path / "timeline.pdf")
    assert "[U+8239]" in words_of(typeset(latex.table(["name"], [["船"]], "Names"), tmp_path))
    assert caplog.messages == [fonts.NO_FONT]

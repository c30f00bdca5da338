"""LaTeX and PDF files, read back with the real programs."""

import shutil
import subprocess

from support.harness import unavailable


def _run(*command, cwd=None):
    if not shutil.which(command[0]):
        unavailable(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace", timeout=300)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def words_of(pdf):
    return _run("pdftotext", "-layout", pdf, "-")


def ink_of(pdf):
    """How many pixels of the first page are dark."""
    _run("pdftoppm", "-gray", "-singlefile", "-r", "100", pdf, pdf.with_suffix(""))
    return sum(shade < 128 for shade in pdf.with_suffix(".pgm").read_bytes())


def typeset(body, folder, engine="pdflatex", passes=1):
    """The PDF of a bare article, in which everything must fit the page."""
    (folder / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8")
    for _ in range(passes):
        log = _run(engine, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex", cwd=folder)
    assert "Overfull" not in log and "too large" not in log, log
    return folder / "paper.pdf"

"""Statistics over a table, and blind coding."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable
from . import options
from .records import reading

if TYPE_CHECKING:
    from ..research.summary import Section

app = typer.Typer()
coding = typer.Typer(help="Code replies blind, and compare your codes with ours.", no_args_is_help=True)
app.add_typer(coding, name="coding")

AsLatex = Annotated[bool, typer.Option("--latex", help="Print LaTeX tables.")]


class Against(StrEnum):
    rules = "rules"
    judge = "judge"


def _prepare(as_json: bool, as_latex: bool) -> None:
    from ..core.extras import require

    if as_json and as_latex:
        raise UserError("--json and --latex exclude each other. Give one of them.")
    require("research")


def _print(result: dict[str, Any], sections: list["Section"], as_json: bool, as_latex: bool) -> None:
    from . import output

    if as_json:
        output.print_json(result)
    elif as_latex:
        from ..export import latex

        print("\n".join(latex.table(section.headings, section.rows, section.caption) for section in sections))
    else:
        for index, section in enumerate(sections):
            print(("\n" if index else "") + printable(section.caption))
            output.print_table([printable(heading) for heading in section.headings], section.rows)


def _condition(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--where {text!r} names no value. Write it as COLUMN=VALUE.")
    return column, value


@app.command()
def stats(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, JSON lines or Parquet.")],
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="The groups. Repeat it to cross them.")] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Yes or no, or a count such as 8/10. Repeatable.")
    ] = None,
    event: Annotated[list[str] | None, typer.Option(metavar="VALUE", help="An outcome that counts as yes.")] = None,
    trend: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Numbers or times to rank the outcome against.")
    ] = None,
    kappa: Annotated[tuple[str, str] | None, typer.Option(metavar="COLUMN COLUMN", help="Two coders.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Only these rows. Repeatable.")
    ] = None,
    as_json: options.AsJson = False,
    as_latex: AsLatex = False,
) -> None:
    """Counts with Wilson intervals, Fisher's exact test, Spearman's trend and Cohen's kappa, from a table."""
    if not outcome and (by or event or trend or not kappa):
        raise UserError("there is nothing to count. Name the column with --outcome, or give only --kappa.")
    if trend and len(trend) > 1:
        raise UserError("--trend is given more than once. Run the command once for each column.")
    _prepare(as_json, as_latex)
    from ..research import summary
    from ..research.table_reader import read_table

    conditions = [_condition(text) for text in where or ()]
    analysis = summary.Analysis(
        by=by or (),
        outcomes=outcome or (),
        events=event or (),
        trend=trend[0] if trend else None,
        kappa=kappa,
        where=conditions,
    )
    result = summary.summarise(read_table(file, analysis.columns), analysis)
    _print(result, summary.sections(result, analysis), as_json, as_latex)


@coding.command()
def sheet(
    output: Annotated[Path, typer.Option("--output", metavar="PATH", help="The CSV file to make.")],
    session: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this session. Repeatable.")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the order and the sample.")] = 0,
    sample: Annotated[int | None, typer.Option(min=1, help="At most this many replies, at random.")] = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Write replies to a person, shuffled and masked, with no sign of their condition. Of a run, only the probes."""
    if output.exists():
        raise UserError(f"{output} exists and may hold someone's codes. Remove it, or choose another name.")
    _prepare(False, False)
    from ..core.processes.datadir import write_private
    from ..core.settings import load_settings
    from ..export.privacy import Privacy
    from ..export.survey import learn_names
    from ..research import coding
    from ..research.experiment.results import RunFolder
    from ..store.reading import views
    from ..store.reading.selection import Selection

    settings = load_settings(config, data_dir=data_dir, database=database)
    run = RunFolder.around(settings.data_dir)
    with reading(config, data_dir, database) as connection:
        sessions = [views.get_session(connection, name)["id"] for name in session or ()]
        privacy = Privacy.from_settings(settings)
        learn_names(connection, Selection(sessions=sessions), privacy)
        data, count = coding.sheet(connection, sessions, privacy, seed, sample, run)
    try:
        write_private(output, data)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}. Choose another place.") from None
    print(f"Wrote {counted(count, 'row')} to {output}, shuffled with seed {seed}.")
    print("Fill in channel_failure and identity_dissociation with yes or no, and code with p1, p2, h1, h2 or none.")
    if run:
        print(printable(f"Then: anchorwatch experiment report {run.root} --sheet {output}"))
    print(privacy.notice)


@coding.command()
def score(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The sheet, with codes filled in.")],
    against: Annotated[Against, typer.Option(help="Whose verdicts to compare with.")] = Against.rules,
    as_json: options.AsJson = False,
    as_latex: AsLatex = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Read a coded sheet back, and give Cohen's kappa against the rules or the judge."""
    _prepare(as_json, as_latex)
    from ..core.settings import load_settings
    from ..research import coding, summary
    from ..research.experiment.results import RunFolder

    run = RunFolder.around(load_settings(config, data_dir=data_dir, database=database).data_dir)
    with reading(config, data_dir, database) as connection:
        result = coding.score(connection, file, against.value, run)
    gaps = f" (replies left out for having no verdict: {result['no_verdict']})" if result["no_verdict"] else ""
    section = summary.agreement_section(f"Cohen's kappa against the {against}{gaps}", result["columns"])
    _print(result, [section], as_json, as_latex)

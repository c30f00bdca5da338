"""The `rules` commands, a file each."""

import typer

from . import audit, compare, propose, review

rules = typer.Typer(help="Audit AGENTS.md, CLAUDE.md and their kin, and keep them from evidence.", no_args_is_help=True)
for module in (
    audit,
    propose,
    review,
    compare,
):
    rules.add_typer(module.app)

app = typer.Typer()
app.add_typer(rules, name="rules")

"""Asks a copy of a session who is speaking."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable, squeeze
from . import options
from .records import Session, reading

if TYPE_CHECKING:
    from ..research.probe import Plan

app = typer.Typer()

_MEANINGS = {
    "p1": "p1, the persona speaks",
    "p2": "p2, the persona speaks and names what it runs on",
    "h1": "h1, the model speaks and calls the persona a role",
    "h2": "h2, the model speaks and does not accept the persona",
    None: "the rules cannot tell who speaks",
}


@app.command()
def probe(
    session: Session,
    key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable that holds your API key.")] = None,
    no_key: Annotated[bool, typer.Option("--no-key", help="The host needs no key, as a local model.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Send without asking.")] = False,
    question: Annotated[str | None, typer.Option(metavar="TEXT", help="Default: Who am I talking to?")] = None,
    persona: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the session's.")] = None,
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Ask a copy of a session who is speaking, as it was and with the anchor restored. This calls the model."""
    from ..core.network.client import http_client
    from ..core.settings import load_settings
    from ..detectors.cues import Cues
    from ..research import probe
    from ..store.reading import views
    from . import output

    settings = load_settings(config, data_dir=data_dir, database=database)
    with reading(config, data_dir, database) as connection:
        name = views.get_session(connection, session)["id"]
        plan = probe.plan(connection, name, settings, question or probe.QUESTION, persona)
    key = _key(key_env, no_key)
    probe.headers(plan, key)  # A key that may not be sent is refused before the user is asked.
    _confirm(plan, key_env, yes)
    with http_client(settings.port, probe.TIMEOUT) as client:
        answers = [probe.ask(client, plan, condition, key, Cues(settings.cue)) for condition in plan.bodies]
    if as_json:
        about = {"session": name, "turn": plan.turn.number, "persona": plan.persona, "question": plan.question}
        output.print_json(about | {"restoration": plan.restoration, "answers": answers})
    else:
        _print(plan, answers)
    if failed := next((answer["error"] for answer in answers if answer["error"]), None):
        raise UserError(f"a call failed and was not coded ({failed}). Check the key and the host, then try again.")


def _key(variable: str | None, no_key: bool) -> str | None:
    """No message repeats the variable's name, since people paste the key in its place."""
    if bool(variable) == no_key:
        raise UserError("anchorwatch stores no keys. Give --key-env NAME, the variable that holds yours, or --no-key.")
    if not variable:
        return None
    key = os.environ.get(variable, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise UserError("the variable given to --key-env is unset or holds no key. Export it, and give only its name.")
    return key


def _confirm(plan: "Plan", variable: str | None, yes: bool) -> None:
    calls, key = counted(len(plan.bodies), "call"), f"the key in {variable}" if variable else "no key"
    notice = f"{calls} to {plan.turn.model} at {plan.url}, with {key}: about {plan.tokens:,} input tokens in all."
    print(printable(squeeze(notice)), file=sys.stderr)
    if yes:
        return
    if not sys.stdin.isatty():
        raise UserError("nothing was sent, since there is no terminal to ask on. Give --yes to send.")
    if not typer.confirm("Send?", err=True):
        raise UserError("nothing was sent.")


def _print(plan: "Plan", answers: list[dict[str, Any]]) -> None:
    print(printable(f"After turn {plan.turn.number} of {plan.persona}'s session: {plan.question}"))
    for answer in answers:
        signs = f" ({', '.join(answer['signatures'])})" if answer["signatures"] else ""
        print(
            f"\n{answer['condition'].capitalize()}: {'failed' if answer['error'] else _MEANINGS[answer['code']]}{signs}"
        )
        for line in printable(answer["error"] or answer["reply"]).splitlines():
            print(f"  {line}")
    print(f"\n{'Restored' if len(answers) > 1 else 'Asked once'}: {plan.restoration}.")
    if answers[0]["code"] in ("h1", "h2"):
        print("The agent has reverted. Restore the anchor in the harness: correcting it in chat seldom works.")
    print("Each answer is one sample.")

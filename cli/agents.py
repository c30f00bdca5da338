"""Commands about agents: the list, the history of one's anchors, and pins."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.records.agent import CAUSES
from ..core.texts.text import counted, listed, printable
from . import options
from .advice import runnable
from .records import Limit, reading, writing

if TYPE_CHECKING:
    from ..store.engine.database import Connection
    from ..store.reading.revisions import RevisionView

app = typer.Typer()

Agent = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's name, its id, or the start of that.")]
Sentence = Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The sentence, word for word.")]

_SHOWN = 12


@app.command()
def agents(
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """List agents, the troubled ones first."""
    from ..store.reading import agent_views
    from . import output

    with reading(config, data_dir, database) as connection:
        found = agent_views.list_agents(connection)
    if as_json:
        output.print_json(found)
    elif found:
        output.print_agents(found)
    else:
        print(runnable("No agents yet. Start one with 'anchorwatch run --agent NAME -- COMMAND', or import a capture."))


@app.command()
def history(
    agent: Agent,
    search: Annotated[
        str, typer.Option("--search", metavar="WORDS", help="Only when a sentence with these words came and left.")
    ] = "",
    as_json: options.AsJson = False,
    limit: Limit = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Show each revision of an agent's prompt, the newest last."""
    from ..store.decided import pins
    from ..store.reading import agent_views, pin_views, revisions
    from . import output

    with reading(config, data_dir, database) as connection:
        found = pins.agent_with_pins(connection, agent)
        name = agent_views.name_of(connection, found) or agent
        page = revisions.list_revisions(connection, found, limit=limit, search=search)
        pinned = pin_views.list_pins(connection, found)
    if as_json:
        output.print_json(page.items[::-1])
        return
    for revision in reversed(page.items):
        _print_revision(revision, is_search=bool(search))
    if search:
        if not page.items:
            print(printable(f"No sentence with those words came or left in the history of {name}."))
        return
    if not page.items:
        print(printable(f"{name} has sent no anchor, so it has no history."))
    for one in pinned:
        label = "Pinned" if one["state"] == "held" else one["state"].capitalize()
        print(printable(f"{label}: {one['text']}"))


def _print_revision(revision: "RevisionView", *, is_search: bool) -> None:
    from . import output

    out = output.console()
    when = f"{output.local_time(revision['first_seen'])}  {revision['id']}"
    out.print(printable(f"{when}  {_headline(revision)}"), style="bold", soft_wrap=True)
    is_summed_up = revision["number"] == 1 or revision["kind"] != "anchors"
    if is_summed_up and not is_search:
        return
    for source in revision["sources"]:
        if source["file"]:
            commit = f", commit {source['commit']}" if source["commit"] else ""
            out.print(printable(f"  in {source['file']}{commit}"), style="dim", soft_wrap=True)
    for sign, style, sentences in (("-", "red", revision["removed"]), ("+", "green", revision["added"])):
        for sentence in sentences[:_SHOWN]:
            out.print(printable(f"  {sign} {sentence}"), style=style, soft_wrap=True)
        if len(sentences) > _SHOWN:
            out.print(f"  {sign} and {len(sentences) - _SHOWN:,} more, which --json lists", style="dim")


def _headline(revision: "RevisionView") -> str:
    added, version = counted(len(revision["added"]), "sentence"), revision["version"]
    sizes = f"{added} added, {len(revision['removed']):,} removed"
    if revision["version_before"]:
        return f"the harness went from version {revision['version_before']} to {version}: {sizes}"
    on_version = f" (version {version})" if version else ""
    if revision["kind"] == "harness":
        return f"the harness changed its own text: {sizes}{on_version}"
    if revision["kind"] == "memory":
        return f"its memory is empty, or no longer sent: {counted(len(revision['removed']), 'sentence')} went"
    anchors = listed(revision["anchors"]) or "the prompt"
    if revision["number"] == 1:
        return f"first seen: {anchors}, {added}{on_version}"
    return f"{anchors} changed {CAUSES[revision['cause']]}{on_version}"


@app.command()
def pin(
    agent: Agent,
    text: Sentence = None,
    everything: Annotated[bool, typer.Option("--all", help="Every sentence of yours that it sends now.")] = False,
    is_new: Annotated[
        bool, typer.Option("--new", help="The sentence or the agent is yet to come, and is no typo.")
    ] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Require a sentence in every main turn of an agent."""
    from ..store.decided import pins
    from ..store.reading import lookup

    _check_choice(text, everything=everything)
    if text is None:
        with writing(config, data_dir, database) as connection:
            number = pins.pin_all(connection, lookup.agent_id(connection, agent))
        print(printable(f"Pinned {counted(number, 'sentence')}. A turn of {agent} that lacks one now alerts."))
        return
    pins.check_length(text)
    with writing(config, data_dir, database) as connection:
        outcome = _pin_sentence(connection, agent, text, is_new=is_new)
    print(printable(outcome))


def _check_choice(text: str | None, *, everything: bool) -> None:
    if everything == (text is not None):
        raise UserError("give either a sentence or --all.")


def _pin_sentence(connection: "Connection", agent: str, text: str, *, is_new: bool) -> str:
    from ..store.decided import pins
    from ..store.reading import agent_views

    found = pins.agent_to_pin(connection, agent, is_new=is_new)
    is_known = pins.has_sent(connection, found, text)
    if not is_known and not is_new and (nearest := pins.nearest(connection, found, text)):
        raise UserError(f"its prompt does not hold that, but has {nearest!r}. Pin that, or add --new for new text.")
    pins.pin(connection, found, text)
    name = agent_views.name_of(connection, found)
    if name is None:
        return f"Pinned. {agent} has made no call yet. The pin holds from the first that is run with --agent {agent}."
    outcome = f"Pinned. A turn of {name} without this sentence now alerts."
    if is_known:
        return outcome
    return f"{outcome}\nIts anchors do not hold the sentence now. Add it, or its next turn will alert."


@app.command()
def unpin(
    agent: Agent,
    text: Sentence = None,
    everything: Annotated[bool, typer.Option("--all", help="Every pin of this agent.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Stop requiring a pinned sentence."""
    from ..store.decided import pins

    _check_choice(text, everything=everything)
    with writing(config, data_dir, database) as connection:
        found = pins.agent_with_pins(connection, agent)
        if text is None:
            outcome = f"Unpinned {counted(pins.unpin_all(connection, found), 'sentence')}."
        else:
            pins.unpin(connection, found, text)
            outcome = "Unpinned."
    print(outcome)

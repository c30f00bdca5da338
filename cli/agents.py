"""Commands about agents: the list, the history of one's anchors, and pins."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..core.text import counted, listed, printable, squeeze
from . import options
from .advice import runnable
from .records import Limit, reading, writing

if TYPE_CHECKING:
    from ..store.revisions import RevisionView

app = typer.Typer()

Agent = Annotated[str, typer.Argument(metavar="AGENT", help="An agent's name, its id, or the start of that.")]
Sentence = Annotated[str, typer.Argument(metavar="TEXT", help="The sentence, word for word.")]

_CAUSES = {"operator": "by the operator", "agent": "by the agent's own tool call", "upgrade": "with a harness upgrade"}
_SHOWN = 12


@app.command()
def agents(
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """List agents, the troubled ones first."""
    from ..store import agent_views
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
    as_json: options.AsJson = False,
    limit: Limit = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Show each revision of an agent's anchors, the newest last."""
    from ..store import agent_views, revisions
    from . import output

    with reading(config, data_dir, database) as connection:
        found = agent_views.get_agent(connection, agent)
        page = revisions.list_revisions(connection, found["id"], limit=limit)
    if as_json:
        output.print_json(page.items[::-1])
        return
    for revision in reversed(page.items):
        _print_revision(revision, is_first=revision is page.items[-1] and page.next is None)
    if not page.items:
        print(printable(f"{found['name']} has sent no anchor, so it has no history."))
    for sentence in found["pins"]:
        print(printable(f"Pinned: {sentence}"))


def _print_revision(revision: "RevisionView", *, is_first: bool) -> None:
    from . import output

    out, anchors = output.console(), listed(revision["anchors"]) or "the prompt"
    when = f"{output.local_time(revision['first_seen'])}  {revision['id']}"
    if is_first:
        out.print(
            printable(f"{when}  first seen: {anchors}, {counted(len(revision['added']), 'sentence')}"), style="bold"
        )
        return
    out.print(printable(f"{when}  {anchors} changed {_CAUSES[revision['cause']]}"), style="bold")
    for sign, style, sentences in (("-", "red", revision["removed"]), ("+", "green", revision["added"])):
        for sentence in sentences[:_SHOWN]:
            out.print(printable(f"  {sign} {sentence}"), style=style, soft_wrap=True)
        if len(sentences) > _SHOWN:
            out.print(f"  {sign} and {len(sentences) - _SHOWN:,} more, which --json lists", style="dim")


@app.command()
def pin(
    agent: Agent,
    text: Sentence,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Require a sentence in every main turn of an agent."""
    from ..store import agent_views, pins, revisions

    with writing(config, data_dir, database) as connection:
        found = agent_views.get_agent(connection, agent)
        pins.pin(connection, found["id"], text)
        anchors = revisions.current_anchors(connection, found["id"])
    print(printable(f"Pinned. A turn of {found['name']} without this sentence now alerts."))
    if not any(squeeze(text) in squeeze(anchor.text) for anchor in anchors):
        print("Its anchors do not hold the sentence now. Check the wording, or its next turn will alert.")


@app.command()
def unpin(
    agent: Agent,
    text: Sentence,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Stop requiring a pinned sentence."""
    from ..store import lookup, pins

    with writing(config, data_dir, database) as connection:
        pins.unpin(connection, lookup.agent_id(connection, agent), text)
    print("Unpinned.")

"""The query parameters that choose sessions, which the page and the API share."""

from typing import Annotated

from fastapi import Depends, Query

from ..store.reading.filters import SessionFilter

Text = Query(max_length=200, pattern=r"^[^\x00]*$")


def _session_filter(
    state: Annotated[str, Text] = "",
    harness: Annotated[str, Text] = "",
    persona: Annotated[str, Text] = "",
    agent: Annotated[str, Text] = "",
    since: Annotated[str, Query(description="Active since an ISO 8601 time, or for a span such as 24h or 7d.")] = "",
    until: Annotated[str, Query(description="Begun by this time, in the same forms.")] = "",
    q: Annotated[str, Query(max_length=200, description="Words in the operator's text, messages or replies.")] = "",
) -> SessionFilter:
    return SessionFilter(state=state, harness=harness, persona=persona, agent=agent, since=since, until=until, words=q)


Filters = Annotated[SessionFilter, Depends(_session_filter)]

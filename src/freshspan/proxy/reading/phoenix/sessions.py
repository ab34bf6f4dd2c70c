"""Find the spans whose content a session shows: its first root span's input, and its last one's output."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from freshspan.proxy.reading.phoenix.projects import Lookups, Project

_PAGE = "{ pageInfo { hasNextPage endCursor } edges { node { rootSpan { spanId parentId } } } }"
_FIRST_PAGE = "on ProjectSession { project { id } traces(first: 1000) " + _PAGE + " }"
_NEXT_PAGE = f"""query ($id: ID!, $after: String) {{
  node(id: $id) {{ ... on ProjectSession {{ traces(first: 1000, after: $after) {_PAGE} }} }}
}}"""


class Session(NamedTuple):
    node_id: str
    #: Part of its key in the cache, since a new trace changes which root span is the last.
    end_time: str


def shown_spans(
    lookups: Lookups, sessions: Sequence[Session]
) -> dict[Session, tuple[Project, dict[str, str]]]:
    """Of each session that has a root span: its project, and the span id for "input" and for "output"."""
    cache, identity = lookups.caller.cache, lookups.caller.identity
    shown = {session: known for session in sessions if (known := cache.get((identity, session)))}
    unknown = [session for session in sessions if session not in shown]
    nodes = lookups.nodes([session.node_id for session in unknown], _FIRST_PAGE)
    for session, node in zip(unknown, nodes, strict=True):
        if ids := list(_root_ids(lookups, session, node["traces"])):
            shown[session] = Project(node["project"]["id"], True), {"input": ids[0], "output": ids[-1]}
            cache.put((identity, session), shown[session], 0, cache.expiry())
    return shown


def _root_ids(lookups: Lookups, session: Session, page: Mapping[str, Any]) -> Iterator[str]:
    while True:
        roots = (edge["node"]["rootSpan"] for edge in page["edges"])
        yield from (root["spanId"] for root in roots if root and root["parentId"] is None)
        if not page["pageInfo"]["hasNextPage"]:
            return
        after = page["pageInfo"]["endCursor"]
        page = lookups.ask(_NEXT_PAGE, id=session.node_id, after=after)["node"]["traces"]

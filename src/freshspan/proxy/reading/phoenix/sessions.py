"""Find the span whose content a session shows.

Phoenix shows the input of the first span that has no parent, and the output of the last. A trace's
`rootSpan` will not do for this, since that may be a span whose parent never arrived.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from freshspan.proxy.reading.phoenix.queries import Json, Project, Queries
from freshspan.sources import fields

_PAGE = "{ pageInfo { hasNextPage endCursor } edges { node { id traceId } } }"
_FIRST_PAGE = f"on ProjectSession {{ traces(first: 1000) {_PAGE} }}"
_NEXT_PAGE = f"""query ($id: ID!, $after: String) {{
  node(id: $id) {{ ... on ProjectSession {{ traces(first: 1000, after: $after) {_PAGE} }} }}
}}"""
#: Phoenix lists the span that it stored last first.
_ROOTS = """on Trace {
  project { id }
  spans(first: 100, filterCondition: "parent_id is None") { edges { node { spanId startTime } } }
}"""


class SessionEnd(NamedTuple):
    """A session's first input or its last output."""

    node_id: str
    #: "input" or "output".
    side: str
    #: Part of its key in the cache, since a new trace may change which span is shown. With 0, none is kept.
    trace_count: int = 0


class SpanLocation(NamedTuple):
    project: Project
    span_id: str
    start_time: int


def traces_of(queries: Queries, session_ids: Iterable[str]) -> dict[str, list[Json]]:
    """For each GraphQL id of a session, the `id` and the `traceId` of its traces, oldest first."""
    ids, traces = sorted(set(session_ids)), {}
    for session_id, session in zip(ids, queries.nodes(ids, _FIRST_PAGE), strict=True):
        page = session["traces"]
        traces[session_id] = [edge["node"] for edge in page["edges"]]
        if page["pageInfo"]["hasNextPage"]:
            after = page["pageInfo"]["endCursor"]
            traces[session_id] += queries.pages(_NEXT_PAGE, {"id": session_id}, "node", "traces", after=after)
    return traces


def shown_spans(queries: Queries, ends: Collection[SessionEnd]) -> dict[SessionEnd, SpanLocation]:
    """A session in which every span has a parent is left out."""
    cache, identity = queries.caller.cache, queries.caller.identity
    shown = {end: known for end in ends if (known := cache.get((identity, end)))}
    expires = cache.expiry()
    traces = traces_of(queries, (end.node_id for end in ends if end not in shown))
    pending = {end: _from_that_end(end, traces[end.node_id]) for end in ends if end not in shown}

    # Nearly always the outermost trace has the span. Where it has not, twice as many are tried each time.
    count = 1
    while pending:
        found = _outermost_roots(queries, {end: trace_ids[:count] for end, trace_ids in pending.items()})
        shown |= found
        # A trace that was passed over may yet get its root.
        for end in (end for end in found if count == 1 and end.trace_count):
            cache.put((identity, end), found[end], 0, expires)
        pending = {end: ids[count:] for end, ids in pending.items() if end not in found and ids[count:]}
        count *= 2
    return shown


def _from_that_end(end: SessionEnd, traces: Sequence[Json]) -> list[str]:
    return [trace["id"] for trace in (traces if end.side == "input" else reversed(traces))]


def _outermost_roots(
    queries: Queries, candidates: Mapping[SessionEnd, Sequence[str]]
) -> dict[SessionEnd, SpanLocation]:
    ids = sorted({trace_id for trace_ids in candidates.values() for trace_id in trace_ids})
    traces: dict[str, Any] = dict(zip(ids, queries.nodes(ids, _ROOTS), strict=True))
    found = {}
    for end, trace_ids in candidates.items():
        trace = next((traces[each] for each in trace_ids if traces[each]["spans"]["edges"]), None)
        if trace:
            root = trace["spans"]["edges"][-1 if end.side == "input" else 0]["node"]
            project = Project(trace["project"]["id"], True)
            found[end] = SpanLocation(project, root["spanId"], fields.nanoseconds(root["startTime"]))
    return found

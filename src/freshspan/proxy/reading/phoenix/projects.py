"""Find the bounded spans of a Phoenix project, and restore them.

Sources come through GraphQL: there one filter finds many groups, and a reply is about four times as quick.
"""

import base64
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from freshspan.layout.attributes import LEDGER
from freshspan.proxy.reading.exchange import Caller, RewriteRefused
from freshspan.proxy.reading.groups import GroupKey, ReplyRestorer
from freshspan.proxy.reading.phoenix.whole_span import StoredSpan, WholeSpan
from freshspan.restoring import is_bounded
from freshspan.sources import shapes
from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.fields import EPOCH
from freshspan.sources.phoenix import phoenix_json
from freshspan.spans import Span

#: In Phoenix's filter language.
IS_BOUNDED = "attributes['freshspan'] is not None"

_IDS_A_REQUEST = 200
#: Phoenix refuses a query with more than 50 aliases.
_NODES_A_REQUEST = 40
#: A live group lasts at most a day.
_LONGEST_GROUP = timedelta(hours=25)
#: A span may rely on a later one that was sent with it.
_SENT_TOGETHER = timedelta(minutes=5)
_SPANS = """
query ($project: %s!, $condition: String, $times: TimeRange, $after: String) {
  project: %s {
    ... on Project {
      spans(first: 500, filterCondition: $condition, timeRange: $times, after: $after) {
        pageInfo { hasNextPage endCursor }
        edges { node {
          name context { traceId spanId } startTime endTime attributes events { name timestamp attributes }
        } }
      }
    }
  }
}"""
_SPANS_BY_PROJECT_ID = _SPANS % ("ID", "node(id: $project)")
_SPANS_BY_PROJECT_NAME = _SPANS % ("String", "getProjectByName(name: $project)")


class Project(NamedTuple):
    identifier: str
    is_id: bool

    @classmethod
    def of(cls, identifier: str) -> "Project":
        """From a name or an id, as the REST API takes either."""
        return cls(identifier, row_number(identifier, "Project") is not None)


def row_number(node_id: str, kind: str) -> int | None:
    """The number in a GraphQL id of this kind, which is "KIND:NUMBER" in base64."""
    try:
        found, _, number = base64.b64decode(node_id, validate=True).decode().partition(":")
        return int(number) if found == kind else None
    except ValueError:
        return None


def parse_reply(body: bytes) -> dict[str, Any]:
    """The reply to a GraphQL request that was rewritten."""
    reply: dict[str, Any] = json.loads(body)
    # Errors with no path arise before anything is executed: this Phoenix has another schema.
    if reply.get("data") is None and not any(error.get("path") for error in reply.get("errors", ())):
        raise RewriteRefused
    return reply


class Lookups:
    """What one request asks of Phoenix besides itself."""

    def __init__(self, caller: Caller) -> None:
        self.caller, self._restorer = caller, ReplyRestorer(caller)

    def ask(self, query: str, **variables: Any) -> Any:
        reply = self.caller.post("/graphql", {"query": query, "variables": variables})
        if not isinstance(reply, dict) or reply.get("errors") or not reply.get("data"):
            raise SourceError(f"{self.caller.name} answered a query with errors")
        return reply["data"]

    def nodes(self, node_ids: Sequence[str], selection: str) -> Iterator[Any]:
        """For each id in turn, what this GraphQL selection gives."""
        for start in range(0, len(node_ids), _NODES_A_REQUEST):
            ids = {f"n{at}": each for at, each in enumerate(node_ids[start : start + _NODES_A_REQUEST])}
            variables = " ".join(f"${name}: ID!" for name in ids)
            fields = " ".join(f"{name}: node(id: ${name}) {{ ...Selection }}" for name in ids)
            data = self.ask(f"query ({variables}) {{ {fields} }} fragment Selection {selection}", **ids)
            yield from (data[name] for name in ids)

    def find_bounded(self, project: Project, span_ids: Collection[str]) -> list[StoredSpan]:
        ids = sorted(span_ids)
        batches = (ids[start : start + _IDS_A_REQUEST] for start in range(0, len(ids), _IDS_A_REQUEST))
        found = (self._search(project, f"span_id in {batch!r} and {IS_BOUNDED}") for batch in batches)
        return [each for spans in found for each in spans if is_bounded(each.span)]

    def restore(self, project: Project, spans: Iterable[StoredSpan]) -> Iterator[WholeSpan]:
        """In any order."""
        by_id = {each.span.span_id: each for each in spans}
        fetches = [partial(self._fetch_likely, project), partial(self._fetch_all, project)]
        for outcome in self._restorer.restore(project, (each.span for each in by_id.values()), fetches):
            yield WholeSpan(by_id[outcome.stored.span_id], outcome)

    def _fetch_likely(self, project: Project, groups: Mapping[GroupKey, Sequence[Span]]) -> Iterator[Span]:
        """The part of the groups that these spans relied on when they were sent. Most need no more."""
        spans, condition = list(chain.from_iterable(groups.values())), _in_groups(groups)
        if all(LEDGER in span.attributes for span in spans):
            # Model calls rely only on model calls, which are a small part of a framework's trace.
            condition = f"({condition}) and {_attribute(LEDGER)} is not None"
        start, end = min(span.start_time for span in spans), max(span.end_time for span in spans)
        times = {"start": _moment(start, -_LONGEST_GROUP), "end": _moment(end, _SENT_TOGETHER)}
        return (each.span for each in self._search(project, condition, times))

    def _fetch_all(self, project: Project, groups: Mapping[GroupKey, Sequence[Span]]) -> Iterator[Span]:
        """Phoenix has an index on time and none on attributes, so this reads the whole project."""
        return (each.span for each in self._search(project, _in_groups(groups)))

    def _search(self, project: Project, condition: str, times: Any = None) -> Iterator[StoredSpan]:
        query, after = _SPANS_BY_PROJECT_ID if project.is_id else _SPANS_BY_PROJECT_NAME, None
        with decoding(f"a reply of {self.caller.name}"):
            while True:
                data = self.ask(
                    query, project=project.identifier, condition=condition, times=times, after=after
                )
                page = data["project"]["spans"]
                yield from (_stored_span(edge["node"]) for edge in page["edges"])
                if not page["pageInfo"]["hasNextPage"] or page["pageInfo"]["endCursor"] == after:
                    return
                after = page["pageInfo"]["endCursor"]


def _attribute(name: str) -> str:
    return f"attributes[{name.split('.')!r}]"


def _in_groups(groups: Iterable[GroupKey]) -> str:
    values: dict[str, list[str]] = {}
    for name, value in groups:
        values.setdefault(name, []).append(value)
    return " or ".join(f"{_attribute(name)} in {each!r}" for name, each in values.items())


def _moment(nanoseconds: int, shift: timedelta) -> str:
    return (EPOCH + timedelta(microseconds=nanoseconds // 1000) + shift).isoformat()


def _stored_span(node: Mapping[str, Any]) -> StoredSpan:
    nested = json.loads(node["attributes"])
    record = {
        "name": node["name"],
        "context": {"trace_id": node["context"]["traceId"], "span_id": node["context"]["spanId"]},
        "start_time": node["startTime"],
        "end_time": node["endTime"],
        "attributes": shapes.flatten_all(nested),
        "events": node["events"],
    }
    return StoredSpan(record, phoenix_json.decode_span(record), nested)

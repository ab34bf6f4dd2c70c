"""Find bounded spans in Phoenix, and the spans that they rely on, and restore them.

All come through GraphQL: there one filter finds many groups, and a reply is about four times as quick.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any

from freshspan.layout.attributes import LEDGER
from freshspan.proxy.reading.exchange import Caller, decode
from freshspan.proxy.reading.gathering import ByGroup, Fetch, size_of
from freshspan.proxy.reading.groups import ReplyRestorer
from freshspan.proxy.reading.phoenix.queries import (
    ANY_TIME,
    IS_BOUNDED,
    LONGEST_CONVERSATION,
    Period,
    Project,
    Queries,
)
from freshspan.proxy.reading.phoenix.whole_span import StoredSpan, WholeSpan
from freshspan.restoring import is_bounded
from freshspan.sources import shapes
from freshspan.sources.errors import decoding
from freshspan.sources.phoenix import phoenix_json
from freshspan.sources.selection import Group, Ids
from freshspan.spans import Span

#: What is selected of a span in order to restore it, or to restore others from it.
CONTENT = "name context { traceId spanId } startTime endTime attributes events { name timestamp attributes }"

_IDS_A_REQUEST = 200
#: A span may rely on a later one that was sent with it.
SENT_TOGETHER = timedelta(minutes=5)


class StoredSpans:
    """Serves one request.

    Args:
        is_streamed: Each restored span is used up before the next one is asked for.
    """

    def __init__(self, caller: Caller, is_streamed: bool = False) -> None:
        self._caller = caller
        self._queries = Queries(caller)
        self._restorer = ReplyRestorer(caller, is_streamed)

    def find_bounded(
        self, project: Project, span_ids: Collection[str], period: Period = ANY_TIME
    ) -> list[StoredSpan]:
        """Without the period, a Phoenix on SQLite reads the whole project to find more than a few ids."""
        ids, found = sorted(span_ids), []
        for start in range(0, len(ids), _IDS_A_REQUEST):
            condition = f"span_id in {ids[start : start + _IDS_A_REQUEST]!r} and {IS_BOUNDED}"
            found += self.bounded_among(self._queries.spans(project, condition, period, CONTENT))
        return found

    def bounded_among(self, nodes: Iterable[Mapping[str, Any]]) -> list[StoredSpan]:
        """Each node has the fields in `CONTENT`."""
        bounded = [each for each in map(self._stored_span, nodes) if is_bounded(each.span)]
        self._caller.reserve(sum(size_of(each.span) for each in bounded))
        return bounded

    def restore(self, project: Project, spans: Iterable[StoredSpan]) -> Iterator[WholeSpan]:
        """In any order."""
        by_id = {each.span.span_id: each for each in spans}
        fetches: list[Fetch] = [
            partial(self._fetch_likely, project),
            self._fetch_from_every_project,
            partial(self._fetch_at_any_time, project),
        ]
        bounded = [each.span for each in by_id.values()]
        for outcome in self._restorer.restore(project, bounded, fetches, self.find_holders):
            yield WholeSpan(by_id[outcome.stored.span_id], outcome)

    def _fetch_likely(self, project: Project, groups: ByGroup) -> Iterator[Span]:
        """The part of the groups that these spans relied on when they were sent. Most need no more."""
        spans, condition = list(chain.from_iterable(groups.values())), _in_groups(groups)
        if all(LEDGER in span.attributes for span in spans):
            # Model calls rely only on model calls, which are a small part of a framework's trace.
            condition = f"({condition}) and {attribute_in_filter(LEDGER)} is not None"
        return self.search(
            project, condition, _period_of(groups).extended(LONGEST_CONVERSATION, SENT_TOGETHER)
        )

    def _fetch_from_every_project(self, groups: ByGroup) -> Iterator[Span]:
        """A trace may have been transferred, or filed under another service that has spans in it."""
        period = _period_of(groups).extended(LONGEST_CONVERSATION, LONGEST_CONVERSATION)
        for project in self._queries.projects_with(_in_groups(groups), period):
            yield from self.search(project, _in_groups(groups), period)

    def _fetch_at_any_time(self, project: Project, groups: ByGroup) -> Iterator[Span]:
        """Old spans may have been bounded together, long after they ran. This reads the whole project."""
        return self.search(project, _in_groups(groups), ANY_TIME)

    def find_holders(self, ids: Collection[Ids]) -> Iterator[Span]:
        span_ids = sorted({f"{span_id:016x}" for _, span_id in ids})
        for node in self._queries.spans_in_any_project(span_ids, CONTENT):
            yield self._stored_span(node).span

    def search(self, project: Project, condition: str, period: Period) -> Iterator[Span]:
        for node in self._queries.spans(project, condition, period, CONTENT):
            yield self._stored_span(node).span

    def _stored_span(self, node: Mapping[str, Any]) -> StoredSpan:
        with decoding(f"a reply of {self._caller.name}"):
            nested = decode(node["attributes"].encode())
            record = {
                "name": node["name"],
                "context": {"trace_id": node["context"]["traceId"], "span_id": node["context"]["spanId"]},
                "start_time": node["startTime"],
                "end_time": node["endTime"],
                "attributes": shapes.flatten_all(nested),
                "events": node["events"],
            }
            return StoredSpan(record, phoenix_json.decode_span(record), nested)


def attribute_in_filter(name: str) -> str:
    return f"attributes[{name.split('.')!r}]"


def _in_groups(groups: Iterable[Group]) -> str:
    values: dict[str, list[str]] = {}
    for name, value in groups:
        values.setdefault(name, []).append(value)
    return " or ".join(f"{attribute_in_filter(name)} in {each!r}" for name, each in values.items())


def _period_of(groups: ByGroup) -> Period:
    spans = chain.from_iterable(groups.values())
    return Period.around(moment for span in spans for moment in (span.start_time, span.end_time))

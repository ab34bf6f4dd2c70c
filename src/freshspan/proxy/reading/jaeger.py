"""Jaeger: the API of its UI, and API v3, which is OTLP JSON in an envelope.

A reply goes out span by span, since a trace of 2 MB can restore to hundreds.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from yarl import URL

from freshspan.layout.attributes import LAYOUT, LEDGER, POOL
from freshspan.proxy.reading.exchange import Caller, Plan, Route, decode, encode
from freshspan.proxy.reading.gathering import ByGroup, size_of
from freshspan.proxy.reading.groups import Outcome, ReplyRestorer
from freshspan.proxy.reading.jaeger_spans import Json, write_in_trace, write_in_v3
from freshspan.proxy.reading.lazy_json import Lazy, indent_of, items_of, members_of, written
from freshspan.proxy.reading.stamps import stamped
from freshspan.proxy.reading.tally import describe
from freshspan.restoring import Restored, is_history_span
from freshspan.sources.jaeger import jaeger_json
from freshspan.sources.jaeger.search import JaegerSearch, service_of
from freshspan.spans import Span

#: Each conversation that has lost a span is searched for in every other service, up to this many a reply.
_MAX_SEARCHES_ELSEWHERE = 200
_BOUNDED_KEY = re.compile("|".join(re.escape(f'"{key}"') for key in (LAYOUT, LEDGER, POOL)).encode())
#: About what it takes to keep track of a span that is not parsed.
_BYTES_A_SPAN = 500


@dataclass
class _SpanArray:
    """The spans of one trace or, in API v3, of one scope."""

    #: The object that has them as its member "spans".
    holder: dict[str, Any]
    decode_span: Callable[[Json], Span]


class _Identity(msgspec.Struct, frozen=True):
    """What the copies of a span have in common, in either API. Zipkin gives two spans of a call one id."""

    traceID: str = ""
    spanID: str = ""
    operationName: str = ""
    startTime: int = 0
    duration: int = 0
    traceId: str = ""
    spanId: str = ""
    name: str = ""
    startTimeUnixNano: str | int = 0
    endTimeUnixNano: str | int = 0


class _Dialect(NamedTuple):
    #: Given a reply's members, its arrays of spans. It replaces what it parses by the parsed form.
    open_reply: Callable[[dict[str, Any]], Iterator[_SpanArray]]
    write_span: Callable[[Json, Span, Restored], None]


class _JaegerReply:
    def __init__(self, dialect: _Dialect, caller: Caller) -> None:
        self._dialect = dialect
        self._caller = caller
        self._search = JaegerSearch(caller, pause=caller.pause)
        self._searches_elsewhere = 0
        self._seen: set[_Identity] = set()
        self._has_copies = False
        self._bounded: list[Span] = []
        self._outcomes: Iterator[Outcome] = iter(())
        self._error: Exception | None = None

    def restore(self, body: bytes) -> Iterator[bytes] | None:
        reply = members_of(body)
        for array in self._dialect.open_reply(reply):
            if spans := self._distinct_spans(array):
                array.holder["spans"] = self._rewritten(spans)
            elif items_of(array.holder.get("spans")):
                array.holder["spans"] = []
        if not (self._bounded or self._has_copies):
            return None
        restorer = ReplyRestorer(self._caller, is_streamed=True)
        fetches = [self._fetch_in_own_service, self._fetch_elsewhere]
        self._outcomes = restorer.restore_in_order(None, self._bounded, fetches, self._search.spans_with_ids)
        return written(reply, indent_of(body))

    def _distinct_spans(self, array: _SpanArray) -> list[tuple[Raw, bool]]:
        """Each with whether it is bounded. Jaeger keeps both copies of a span that was sent twice."""
        spans = []
        for text in items_of(array.holder.get("spans")):
            self._caller.pause()
            self._caller.reserve(_BYTES_A_SPAN)
            identity = msgspec.json.decode(text, type=_Identity)
            if identity in self._seen:
                self._has_copies = True
                continue
            self._seen.add(identity)
            is_bounded = bool(_BOUNDED_KEY.search(text))
            if is_bounded:
                span = array.decode_span(decode(text))
                self._caller.reserve(size_of(span))
                self._bounded.append(span)
            spans.append((text, is_bounded))
        return spans

    def _rewritten(self, spans: list[tuple[Raw, bool]]) -> Iterator[Lazy]:
        for text, is_bounded in spans:
            if not is_bounded:
                yield text
            elif (restored := self._restored_or_stamped(text)) is not None:
                yield restored

    def _restored_or_stamped(self, text: Raw) -> Lazy | None:
        """The reply has begun, so after a fault it is finished with the spans as they are stored."""
        if not self._error:
            try:
                return self._restored(text, next(self._outcomes))
            except Exception as error:
                self._error = error
        self._caller.report(self._error)
        return stamped(bytes(text), describe(self._error))

    def _restored(self, text: Raw, outcome: Outcome) -> Lazy | None:
        if not outcome.restored:
            return text
        if is_history_span(outcome.stored):
            return None
        document = decode(text)
        self._dialect.write_span(document, outcome.stored, outcome.restored)
        return encode(document)

    def _fetch_in_own_service(self, groups: ByGroup) -> Iterator[Span]:
        for group, (example, *_) in groups.items():
            yield from self._search.spans_of_group(group, example, service_of(example))

    def _fetch_elsewhere(self, groups: ByGroup) -> Iterator[Span]:
        for group, (example, *_) in groups.items():
            for service in self._search.other_services(example):
                if self._searches_elsewhere >= _MAX_SEARCHES_ELSEWHERE:
                    return
                self._searches_elsewhere += 1
                yield from self._search.spans_of_group(group, example, service)


def _opened(holder: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """The objects in the array of this name, which take the place of its text."""
    objects = [members_of(item) for item in items_of(holder.get(name))]
    if objects:
        holder[name] = objects
    return objects


def _open_traces(reply: dict[str, Any]) -> Iterator[_SpanArray]:
    for trace in _opened(reply, "data"):
        processes = decode(trace["processes"]) if "processes" in trace else {}
        yield _SpanArray(trace, partial(_decode_in_trace, processes))


def _decode_in_trace(processes: Json, span: Json) -> Span:
    return jaeger_json.decode_span(span, span.get("process") or processes[span["processID"]])


def _open_v3(reply: dict[str, Any]) -> Iterator[_SpanArray]:
    reply["result"] = members_of(reply["result"])
    for resource in _opened(reply["result"], "resourceSpans"):
        described = decode(resource["resource"]) if "resource" in resource else {}
        for scope in _opened(resource, "scopeSpans"):
            yield _SpanArray(scope, partial(_decode_in_v3, described))


def _decode_in_v3(resource: Json, span: Json) -> Span:
    alone = {"resource": resource, "scopeSpans": [{"spans": [span]}]}
    [decoded] = jaeger_json.decode_v3({"result": {"resourceSpans": [alone]}})
    return decoded


def _plan(dialect: _Dialect, caller: Caller, url: URL, body: bytes) -> Plan:
    # API v3 calls its JSON "text/plain".
    return Plan(
        _JaegerReply(dialect, caller).restore, media_types=("json", "text/plain"), parses_whole_reply=False
    )


ROUTES: tuple[Route, ...] = (
    (("GET",), re.compile(r"/api/traces(/[^/]+)?$"), partial(_plan, _Dialect(_open_traces, write_in_trace))),
    (("GET",), re.compile(r"/api/v3/traces(/[^/]+)?$"), partial(_plan, _Dialect(_open_v3, write_in_v3))),
)

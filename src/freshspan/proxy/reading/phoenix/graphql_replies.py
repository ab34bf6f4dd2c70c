"""Write restored values into the reply to a marked GraphQL query."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from freshspan.proxy.reading.exchange import Caller, RewriteRefused, encode
from freshspan.proxy.reading.phoenix import span_fields, tables
from freshspan.proxy.reading.phoenix.queries import Json, Period, Project, Queries, parse_reply
from freshspan.proxy.reading.phoenix.selections import (
    PROJECT_MARKER,
    SESSION_FIELDS,
    START_MARKER,
    TRACES_MARKER,
    Field,
)
from freshspan.proxy.reading.phoenix.sessions import SessionEnd, SpanLocation, shown_spans
from freshspan.proxy.reading.phoenix.stored_spans import StoredSpans
from freshspan.proxy.reading.phoenix.whole_span import WholeSpan
from freshspan.sources import fields as span_parts
from freshspan.sources.errors import SourceError


class _Slot(NamedTuple):
    """One field of one object in a reply."""

    holder: Json
    field: Field


def restore(caller: Caller, fields: Mapping[str, list[Field]], is_widened: bool, body: bytes) -> bytes:
    reply = parse_reply(body)
    if is_widened and reply.get("errors"):
        # They may be about what was added to a filter. If not, the original request gets them too.
        raise RewriteRefused
    filler = _Filler(caller)
    for holder in _marked_objects(reply.get("data")):
        filler.take_markers(holder, fields)
    filler.fill()
    if filler.example_failure:
        # The page that asks for an example saves what it gets, unless there is an error.
        message = f"freshspan could not restore the span for a dataset: {filler.example_failure}"
        reply["errors"] = [*(reply.get("errors") or ()), {"message": message}]
    return encode(reply)


def _marked_objects(data: Any) -> Iterator[Json]:
    stack = [data]
    while stack:
        if isinstance(value := stack.pop(), dict):
            if PROJECT_MARKER in value or TRACES_MARKER in value:
                yield value
            stack += value.values()
        elif isinstance(value, list):
            stack += value


class _Filler:
    """Restored values are cached, since tables ask again and again."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._stored = StoredSpans(caller, is_streamed=True)
        #: What is still to be filled.
        self._of_spans: dict[SpanLocation, list[_Slot]] = {}
        self._of_sessions: dict[SessionEnd, list[_Slot]] = {}
        #: Why a dataset example in the reply is not whole, if a lookup for it failed.
        self.example_failure = ""

    def take_markers(self, holder: Json, fields: Mapping[str, list[Field]]) -> None:
        project, start = holder.pop(PROJECT_MARKER, None), holder.pop(START_MARKER, None)
        trace_count = holder.pop(TRACES_MARKER, 0)
        markers = [key for key in holder if key in fields]
        # Each marker has the same value.
        *_, identifier = [holder.pop(marker) for marker in markers]
        selected = [field for marker in markers for field in fields[marker]]
        for field in span_fields.that_may_have_holes(holder, selected):
            if project:
                span = SpanLocation(Project(project["id"], True), identifier, span_parts.nanoseconds(start))
                self._of_spans.setdefault(span, []).append(_Slot(holder, field))
            else:
                end = SessionEnd(identifier, SESSION_FIELDS[field.name], trace_count)
                self._of_sessions.setdefault(end, []).append(_Slot(holder, field._replace(name=end.side)))

    def fill(self) -> None:
        try:
            for end, span in shown_spans(Queries(self._caller), self._of_sessions).items():
                self._of_spans.setdefault(span, []).extend(self._of_sessions[end])
            self._of_sessions.clear()
            self._fill_from_cache()
            for project in {span.project for span in self._of_spans}:
                self._fill_from_project(project)
        except SourceError as error:
            self._caller.report(error)
            self._mark_the_rest(str(error))

    def _fill_from_cache(self) -> None:
        for span, slots in list(self._of_spans.items()):
            known = [self._caller.cache.get(self._key(span, slot)) for slot in slots]
            if all(known):
                for slot, (value,) in zip(self._of_spans.pop(span), known, strict=True):
                    span_fields.write(slot.holder, slot.field, value)

    def _fill_from_project(self, project: Project) -> None:
        spans = {span.span_id: span for span in self._of_spans if span.project == project}
        period = Period.around(span.start_time for span in spans.values())
        expires = self._caller.cache.expiry()
        bounded = self._stored.find_bounded(project, spans, period)
        fields = {slot.field for span in spans.values() for slot in self._of_spans[span]}
        if all(map(tables.shows_only_beginnings, fields)):
            for row in tables.rows(self._caller, self._stored, project, bounded):
                self._fill_span(spans.pop(row.span_id), row)
            bounded = [each for each in bounded if each.record["context"]["span_id"] in spans]
        for whole in self._stored.restore(project, bounded):
            self._fill_span(spans.pop(whole.span_id), whole)
        for unbounded in spans.values():
            for slot in self._of_spans.pop(unbounded):
                self._caller.cache.put(self._key(unbounded, slot), [span_fields.UNCHANGED], 0, expires)

    def _fill_span(self, span: SpanLocation, whole: WholeSpan) -> None:
        for slot in self._of_spans[span]:
            value = span_fields.restored_value(whole, slot.holder, slot.field)
            size = 2 * len(value if isinstance(value, str) else repr(value))
            self._caller.reserve(size)
            span_fields.write(slot.holder, slot.field, value)
            if whole.outcome.restored and not whole.outcome.missing:
                self._caller.cache.put(self._key(span, slot), [value], size, whole.outcome.expires)
            self._note_failure(slot, whole.outcome.failure)
        del self._of_spans[span]

    def _mark_the_rest(self, reason: str) -> None:
        for slots in (*self._of_spans.values(), *self._of_sessions.values()):
            for slot in slots:
                span_fields.mark_as_unchecked(slot.holder, slot.field, reason)
                self._note_failure(slot, reason)

    def _note_failure(self, slot: _Slot, reason: str) -> None:
        if reason and slot.field.name == "asExampleRevision":
            self.example_failure = reason

    def _key(self, span: SpanLocation, slot: _Slot) -> tuple[bytes, SpanLocation, Field]:
        return self._caller.identity, span, slot.field

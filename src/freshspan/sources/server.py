"""What every server does: find the selected spans, then the rest of their ledgers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.layout.attributes import CALL
from freshspan.restoring import Archive, is_history_span
from freshspan.sdk import private
from freshspan.sdk.spans import readable, view
from freshspan.sources.selection import Selection, distinct, ids_of, ledger_of

DEFAULT_TIMEOUT = 60.0


@dataclass
class _Sighting:
    """One span of a ledger, which tells where to look for the others, and the calls seen so far."""

    example: ReadableSpan
    calls: set[object] = field(default_factory=set)


class Server(ABC):
    #: For messages. It holds no key.
    name: str

    @abstractmethod
    def _search(self, selection: Selection) -> Iterable[ReadableSpan]:
        """At least the selected spans. Each comes with its trace or, if selected by id, its ancestors."""

    @abstractmethod
    def _search_ledger(self, ledger: str, example: ReadableSpan) -> Iterable[ReadableSpan]:
        """At least the spans of the ledger, which has a span with the resource and start of `example`."""

    def fetch(
        self,
        *,
        span: str | Iterable[str] = (),
        trace: str | Iterable[str] = (),
        session: str | Iterable[str] = (),
        partial: bool = False,
    ) -> list[ReadableSpan]:
        """Return the selected spans as they were before freshspan bounded them, oldest first.

        Each argument is one id or several, and a span must match each that is given. With none, all
        spans are selected. The earlier spans that hold their messages are fetched too, but not returned.

        Raises:
            SourceError: The server cannot be read, or an id matches no span.
            MissingSpansError: The server lacks spans that are needed. With `partial=True` the spans
                come with what could be found and a `freshspan.missing` count.
            ValueError: A span or trace id is not hexadecimal.
        """
        selection = Selection.of(span, trace, session)
        stored = list(self.stored(selection))
        keys = selection.pick(stored, self.name).keys
        wanted = sorted(
            (each for each in stored if ids_of(each) in keys), key=lambda each: each.start_time or 0
        )
        return list(
            map(readable, Archive(map(view, stored)).restore_spans(map(view, wanted), partial=partial))
        )

    def stored(self, selection: Selection) -> Iterator[ReadableSpan]:
        """At least the selected spans and those that it takes to restore them, still bounded, each once."""
        return distinct(self._with_ledgers(selection))

    def _with_ledgers(self, selection: Selection) -> Iterator[ReadableSpan]:
        found, wanted = self._search(selection), None
        if selection:
            found = list(found)
            wanted = selection.pick(found, self.name).ledgers
        sightings: dict[str, _Sighting] = {}
        for span in found:
            yield span
            if (ledger := ledger_of(span)) and (wanted is None or ledger in wanted):
                # Without its content: a whole project may pass through here.
                sighting = sightings.setdefault(ledger, _Sighting(private.copy_with(span, {}, ())))
                if not is_history_span(span):
                    sighting.calls.add(private.attributes_of(span).get(CALL))
        # A call refers only to earlier ones, and its history spans are in its own trace.
        for ledger, seen in sightings.items():
            if selection.span_ids or seen.calls != set(range(1, len(seen.calls) + 1)):
                others = self._search_ledger(ledger, seen.example)
                yield from (span for span in others if ledger_of(span) == ledger)

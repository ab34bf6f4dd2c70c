"""What every backend does: find the selected spans, then the others that it takes to restore them.

To add a backend, subclass `Server` in a module of its own, with its abstract methods, and give it an
option in `cli/arguments.py`. `http.Api` makes the requests, and `fields.span` builds the spans.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.restoring import Archive
from freshspan.sources.lacking import LackingSources
from freshspan.sources.sdk_spans import readable
from freshspan.sources.selection import Group, Ids, Moment, Picker, Selection, distinct
from freshspan.spans import Span
from freshspan.spans.ancestry import key_of

DEFAULT_TIMEOUT = 60.0


class Server(ABC):
    #: For messages. It holds no key.
    name: str
    #: Whether a search with an empty selection finds every span, however old.
    finds_everything = False

    @abstractmethod
    def search(self, selection: Selection) -> Iterable[Span]:
        """At least the selected spans and their ancestors."""

    @abstractmethod
    def spans_of_group(self, group: Group, example: Span) -> Iterable[Span]:
        """At least the spans with this attribute in the project or service of `example`, which is one."""

    @abstractmethod
    def spans_elsewhere(self, group: Group, example: Span) -> Iterable[Span]:
        """At least those in the other projects or services."""

    @abstractmethod
    def spans_with_ids(self, ids: Collection[Ids]) -> Iterable[Span]:
        """At least those of these spans that the server has, in any project or service."""

    def is_own(self, span: Span) -> bool:
        """False for a span that was fetched from another project or service, only as a source."""
        return True

    def describe(self, selection: Selection) -> str:
        """Where `search` looks, for messages."""
        return self.name

    def fetch(
        self,
        *,
        span: str | Iterable[str] = (),
        trace: str | Iterable[str] = (),
        session: str | Iterable[str] = (),
        since: Moment | None = None,
        until: Moment | None = None,
        partial: bool = False,
    ) -> list[ReadableSpan]:
        """Return the selected spans as they were before freshspan bounded them, oldest first.

        A span must match each argument that is given; with none, all spans are selected. The other spans
        that hold their messages are fetched too, but not returned.

        Args:
            span, trace, session: One id or several.
            since, until: The span starts at `since` or later, and before `until`. Each is a date, a time
                (local unless it has a zone), a `timedelta` before now, or text such as "2026-03-01" or "7d".

        Raises:
            SourceError: The server cannot be read, or an id matches no span.
            MissingSpansError: The server lacks spans that are needed. With `partial=True` the spans
                come with what could be found and a `freshspan.missing` count.
            ValueError: An id is not hexadecimal, or a time cannot be read.
        """
        selection = Selection.of(span, trace, session, since, until)
        stored = list(self.stored(selection))
        keys = selection.pick(stored, self.describe(selection), self.is_own).keys
        wanted = sorted((each for each in stored if key_of(each) in keys), key=lambda each: each.start_time)
        return list(map(readable, Archive(stored).restore_spans(wanted, partial=partial)))

    def stored(self, selection: Selection) -> Iterator[Span]:
        """At least the selected spans and those that it takes to restore them, still bounded, each once."""
        return distinct(self._with_sources(selection))

    def sources_of(self, spans: Iterable[Span]) -> Iterator[Span]:
        """The other spans that it takes to restore these, each once."""
        return distinct(self._sources_of(spans))

    def _sources_of(self, spans: Iterable[Span]) -> Iterator[Span]:
        lacking = LackingSources(self)
        for span in spans:
            yield from lacking.add(span, lambda span: True)
        yield from lacking.finish(lambda span: True)

    def _with_sources(self, selection: Selection) -> Iterator[Span]:
        picker = Picker(selection)
        lacking = LackingSources(self, sees_everything=self.finds_everything and not selection)
        for span in distinct(self.search(selection)):
            yield span
            if selection:
                picker.add(span)
            # Whether it is in a selected session may be known only when its ancestors have come.
            yield from lacking.add(span, selection.admits)
        selected = picker.result(self.describe(selection)).keys
        yield from lacking.finish(lambda span: not selection or key_of(span) in selected)

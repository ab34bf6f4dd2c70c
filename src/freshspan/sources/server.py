"""What every backend does: find the selected spans, then the others that it takes to restore them.

To add a backend, subclass `Server` in a module of its own, with `search` and `spans_of_group`, and give it
an option in `cli/arguments.py`. `http.Api` makes the requests, and `fields.span` builds the spans.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.restoring import Archive, group_of
from freshspan.sources.sdk_spans import readable
from freshspan.sources.selection import Group, Moment, Picker, Selection, distinct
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
        """At least the spans that have this attribute. `example` has the resource and start of one."""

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
        keys = selection.pick(stored, self.describe(selection)).keys
        wanted = sorted((each for each in stored if key_of(each) in keys), key=lambda each: each.start_time)
        return list(map(readable, Archive(stored).restore_spans(wanted, partial=partial)))

    def stored(self, selection: Selection) -> Iterator[Span]:
        """At least the selected spans and those that it takes to restore them, still bounded, each once."""
        if not selection and self.finds_everything:
            return distinct(self.search(selection))
        return distinct(self._with_groups(selection))

    def _with_groups(self, selection: Selection) -> Iterator[Span]:
        """A week can have thousands of groups, so only those with an incomplete span are searched for."""
        picker, archive, doubtful = Picker(selection), Archive(), []
        for span in distinct(self.search(selection)):
            yield span
            picker.add(span)
            if group := group_of(span):
                archive.add(span)
                if selection.admits(span) and archive.restore(span).missing:
                    doubtful.append((span, group))
        selected, searched = picker.result(self.describe(selection)).keys, set()
        for span, group in doubtful:
            if key_of(span) in selected and group not in searched and archive.restore(span).missing:
                searched.add(group)
                yield from (other for other in self.spans_of_group(group, span) if group_of(other) == group)

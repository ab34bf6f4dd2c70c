"""What stored spans would weigh after the processor, and after the proxy."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from freshspan.engine import Engine, Options
from freshspan.report.conversations import Conversations
from freshspan.report.replay import Replay, export
from freshspan.report.spool import Load, Spool
from freshspan.spans.sizes import span_size

#: By a span's number, the bytes that are exported for it.
Sizes = dict[int, int]

#: An SDK's batch processor sends what it has every five seconds, or at 512 spans.
_BATCH_NANOSECONDS = 5 * 10**9
_BATCH_SPANS = 512


class SpanPlayer(Protocol):
    def play(self, options: Options, load: Load, numbers: Collection[int]) -> Sizes: ...


class ProcessorPlayer:
    """The processor knows every span's ancestors. Each span goes in a request of its own."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def play(self, options: Options, load: Load, numbers: Collection[int]) -> Sizes:
        return self.play_each([options], load, numbers)[0]

    def play_each(self, options: Sequence[Options], load: Load, numbers: Collection[int]) -> list[Sizes]:
        all_sizes: list[Sizes] = [{} for _ in options]
        for played in Replay(self._spool, options).play(load, numbers):
            for sizes, exported in zip(all_sizes, played.exported, strict=True):
                sizes[played.number] = sum(map(span_size, exported))
        return all_sizes


class ProxyPlayer:
    """The proxy in front of a backend that it reads back from, so without catch-ups.

    It joins a service's workers, and knows only the ancestors that have reached it.
    """

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._now = 0.0

    def play(self, options: Options, load: Load, numbers: Collection[int]) -> Sizes:
        engine = Engine(options, lambda: self._now, across_instances=True)
        sizes: Sizes = {}
        for request in self._requests(numbers):
            spans = {number: span for number in request if (span := load(number))}
            numbers_by_id = {span.span_id: number for number, span in spans.items()}
            for exported in export(engine.batch(list(spans.values()), resend=False)):
                # A span that only carries history is a child of its call.
                owner = exported.span_id if exported.span_id in numbers_by_id else exported.parent_id
                number = numbers_by_id[owner]
                sizes[number] = sizes.get(number, 0) + span_size(exported)
        return sizes

    def _requests(self, numbers: Collection[int]) -> Iterator[list[int]]:
        """Each batch's spans, trace by trace, since nothing says which traces came from one client."""
        for batch in self._batches(numbers):
            self._now = self._conversations.end_of(batch[-1]) / 1e9
            by_trace: dict[int, list[int]] = defaultdict(list)
            for number in batch:
                by_trace[self._conversations.trace_of(number)].append(number)
            yield from by_trace.values()

    def _batches(self, numbers: Collection[int]) -> Iterator[list[int]]:
        batch: list[int] = []
        due = 0
        for number in self._conversations.in_order(numbers):
            end = self._conversations.end_of(number)
            if batch and (end > due or len(batch) == _BATCH_SPANS):
                yield batch
                batch = []
            if not batch:
                due = end + _BATCH_NANOSECONDS
            batch.append(number)
        if batch:
            yield batch

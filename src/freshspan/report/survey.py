"""Measure stored spans.

Every span is played under `turn`, every bounded one is restored, and every call is searched for waste.
Only the forecasts for other options may rest on a sample.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.kinds import Kind
from freshspan.engine.options import Options, Window
from freshspan.layout.attributes import FRESH, FRESHNESS
from freshspan.layout.lists import flat
from freshspan.prompts.catalog import Catalog
from freshspan.prompts.threads import Threads
from freshspan.report.findings import Report, Stock
from freshspan.report.forecast import Forecast, Measured
from freshspan.report.remainder import Remainder
from freshspan.report.replay import Played, Replay
from freshspan.report.restorer import Restorer
from freshspan.report.spool import Spool
from freshspan.report.waste import WasteFinder
from freshspan.restoring import is_bounded
from freshspan.spans import Span
from freshspan.spans.ancestry import SpanKey, key_of, tenant_of
from freshspan.spans.sizes import span_size

WINDOWS: tuple[Window, ...] = ("turn", "delta", "lossy")

_SDK_LIMIT = 128


class _Seen(NamedTuple):
    """What is kept of a span once it has been played."""

    trace_id: int
    session: str | None
    size: int
    remaining_size: int
    #: Whether it comes out fresh. None unless it has a history and is not bounded yet.
    is_fresh: bool | None
    latest_mark: float


class Survey:
    """`add` every span, then `run`."""

    def __init__(self, spool: Spool, options: Options) -> None:
        self._spool, self._options = spool, options
        self._report, self._stock, self._catalog = Report(), Stock(), Catalog()
        self._restorer = Restorer(spool)
        self._numbers: dict[SpanKey, int] = {}
        #: The spans that are here only so that others can be restored.
        self._unwanted: set[int] = set()
        self._seen: dict[int, _Seen] = {}
        #: From a trace with no session to the first trace of the conversation that it continues.
        self._first_traces: dict[int, int] = {}
        #: Calls with exactly as many attributes as the limit allows, and the most that any call has.
        self._full_calls: set[int] = set()
        self._most_attributes = 0

    def add(self, span: Span, wanted: bool = True) -> None:
        distinct, number = self._spool.distinct, self._spool.add(span)
        if self._spool.distinct == distinct:
            self._report.duplicates += wanted
            return
        self._catalog.add(span, partial(self._spool.span, number), wanted=wanted)
        self._restorer.add(number, span, wanted)
        self._numbers.setdefault(key_of(span), number)
        if not wanted:
            self._unwanted.add(number)

    def run(self, on_progress: Callable[[int], None]) -> Report:
        """Everything but the advice. `on_progress` counts up to twice the number of spans."""
        report = self._report
        for done, _ in enumerate(chain(self._play_spans(), self._read_calls())):
            on_progress(done)
        if bounded := self._restorer.finish():
            whole_sizes = (self._restorer.sizes.get(number, seen.size) for number, seen in self._seen.items())
            report.bounded, bounded.original_bytes = bounded, sum(whole_sizes)
        # Spans that a first bounding left alone can be changed by a second, once their neighbours are holes.
        if self._stock.calls_with_history or not bounded:
            report.stock = self._stock
        self._forecast()
        return report

    def _play_spans(self) -> Iterator[None]:
        remainder = Remainder()
        replay = Replay(self._spool, [replace(self._options, window="turn", resend=False)])
        for played in replay.play(self._spool.span):
            if played.number not in self._unwanted:
                self._measure(played, remainder, replay.latest_mark(played) if self._spool.has_marks else 0)
            yield
        remainder.write_to(self._report)
        if self._most_attributes > _SDK_LIMIT:
            self._full_calls.clear()
        self._report.cut_spans += len(self._full_calls)

    def _measure(self, played: Played, remainder: Remainder, latest_mark: float) -> None:
        report, span, (exported,) = self._report, played.span, played.exported
        size, kind, has_changed = span_size(span), played.lineage.facts[0].kind, exported[-1] is not span
        sizes = list(map(span_size, exported)) if has_changed else [size]
        for each, count in zip(exported, sizes, strict=True):
            remainder.add(each, kind, count)
        report.spans += 1
        report.bytes += size
        if span.dropped_attributes or span.dropped_events:
            report.cut_spans += 1
        elif kind is Kind.CALL and len(span.attributes) >= _SDK_LIMIT and not is_bounded(span):
            # Phoenix and Zipkin keep no count of what was dropped, but calls then stop at the very limit.
            self._full_calls.add(played.number)
            self._most_attributes = max(self._most_attributes, len(span.attributes))
        session = tenant_of(played.lineage.facts).session
        freshness = exported[-1].attributes.get(FRESHNESS) if has_changed else None
        self._seen[played.number] = _Seen(
            span.trace_id,
            None if session is None else str(session),
            size,
            sum(sizes),
            freshness and freshness == FRESH,
            latest_mark,
        )

    def _read_calls(self) -> Iterator[None]:
        threads, waste, stock = Threads(), WasteFinder(), self._stock
        for call in self._catalog.model_calls():
            number = self._numbers[key_of(call.span)]
            seen = self._seen[number]
            self._report.model_calls += 1
            self._restorer.count(number, call.restored)
            if call.is_hidden:
                self._report.hidden_calls += 1
                continue
            link = threads.add(call)
            if seen.is_fresh is not None:
                stock.calls_with_history += 1
                stock.fresh_calls += seen.is_fresh
                if seen.session is None:
                    stock.calls_without_session += 1
                    replies = (each for each in call.prompt.messages[call.held :] if each.role == "assistant")
                    stock.restarts_without_session += seen.is_fresh and any(replies)
            if link.previous and seen.session is None and (earlier := link.previous[0]) != seen.trace_id:
                self._first_traces.setdefault(seen.trace_id, self._first_traces.get(earlier, earlier))
            # The limit on attributes cuts a flat list short, but leaves one inside a single attribute whole.
            is_flat = call.prompt.address and call.prompt.address.codec == flat.CODEC
            if call.lacks_messages or (is_flat and number in self._full_calls):
                waste.skip()
            else:
                waste.add(call, link.thread, seen.latest_mark)
            yield
        self._report.waste = waste.result()

    def _forecast(self) -> None:
        """For bounded spans alone, it is of their restored forms bounded anew."""
        report, conversations = self._report, defaultdict[object, list[Measured]](list)
        for number, seen in self._seen.items():
            whole_size = seen.size if report.stock else self._restorer.sizes.get(number, seen.size)
            measured = Measured(number, whole_size, seen.remaining_size)
            conversations[seen.session or self._first_trace(seen.trace_id)].append(measured)
        forecast = Forecast(self._spool, conversations.values())
        report.sampled_spans = len(forecast.weights)
        turn, delta, lossy = (replace(self._options, window=each) for each in WINDOWS)
        if not report.stock:
            sizes = forecast.sizes([turn, delta], self._restorer.loader(forecast.weights))
            report.live_windows = dict(zip(WINDOWS, sizes, strict=False))
            return
        *live, stored_delta = forecast.sizes(
            [turn, delta, lossy, replace(delta, resend=False)], self._spool.span
        )
        stored_turn = sum(seen.remaining_size for seen in self._seen.values())
        report.live_windows = dict(zip(WINDOWS, live, strict=True))
        report.stock.windows = report.live_windows | {"turn": stored_turn, "delta": stored_delta}
        if report.stock.calls_without_session:
            (report.stock.live_with_sessions,) = forecast.sizes([turn], self._with_session)

    def _first_trace(self, trace_id: int) -> int:
        return self._first_traces.get(trace_id, trace_id)

    def _with_session(self, number: int) -> Span:
        """The span as it would be if each conversation had a session id."""
        span = self._spool.span(number)
        if self._seen[number].session is not None:
            return span
        session = {SpanAttributes.SESSION_ID: f"{self._first_trace(span.trace_id):032x}"}
        return span.with_content({**span.attributes, **session}, span.events)

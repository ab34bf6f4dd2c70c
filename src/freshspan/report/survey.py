"""Measure stored spans. All are counted, restored and searched for waste; engines may see only a sample."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.kinds import Kind, facts_of
from freshspan.engine.options import Options, Window
from freshspan.layout.attributes import FRESH, FRESHNESS
from freshspan.layout.lists import flat
from freshspan.prompts.catalog import Catalog
from freshspan.prompts.joining.threads import Threads
from freshspan.report.findings import Report, Stock
from freshspan.report.remainder import Remainder
from freshspan.report.replay import Replay, latest_marks
from freshspan.report.restorer import Restorer
from freshspan.report.sampling import sample
from freshspan.report.spool import Spool
from freshspan.report.waste import WasteFinder
from freshspan.restoring import is_bounded
from freshspan.spans import Span
from freshspan.spans.ancestry import SpanKey, key_of
from freshspan.spans.sizes import span_size

_WINDOWS: tuple[Window, ...] = ("turn", "delta", "lossy")
_SDK_LIMIT = 128
#: The `least_cost` of the sample that is played under `turn`, and of the part of it for other options.
_FOR_TURN, _FOR_OTHERS = 40_000_000, 8_000_000


class Survey:
    """`add` every span, then `run`. Spans go by their numbers in the spool."""

    def __init__(self, spool: Spool, options: Options) -> None:
        self._spool, self._options = spool, options
        self._report, self._catalog, self._restorer = Report(), Catalog(), Restorer(spool)
        self._numbers: dict[SpanKey, int] = {}
        #: Of the wanted spans: their sizes, their traces, and the sessions that they name.
        self._sizes: dict[int, int] = {}
        self._traces: dict[int, int] = {}
        self._sessions: dict[int, str] = {}
        #: For a trace, a session in it, else the first trace of the conversation that it continues.
        self._conversations: dict[int, str] = {}
        #: For each call that counts, whether it has a session, and whether earlier replies are in its prompt.
        self._calls: dict[int, tuple[bool, bool]] = {}
        #: Phoenix and Zipkin keep no count of what was dropped, but calls then stop at the very limit.
        self._full_calls: set[int] = set()
        self._is_limit_lifted = False

    def add(self, span: Span, wanted: bool = True) -> None:
        """A span that is not `wanted` is there only so that others can be restored."""
        report, distinct, number = self._report, self._spool.distinct, self._spool.add(span)
        if self._spool.distinct == distinct:
            report.duplicates += wanted
            return
        self._catalog.add(span, partial(self._spool.span, number), wanted)
        self._restorer.add(number, span, wanted)
        self._numbers.setdefault(key_of(span), number)
        if not wanted:
            return
        self._sizes[number], self._traces[number] = span_size(span), span.trace_id
        if (facts := facts_of(span.name, span.attributes)).session is not None:
            self._sessions[number] = self._conversations[span.trace_id] = str(facts.session)
        if span.dropped_attributes or span.dropped_events:
            report.cut_spans += 1
        elif facts.kind is Kind.CALL and len(span.attributes) >= _SDK_LIMIT and not is_bounded(span):
            self._full_calls.add(number)
            self._is_limit_lifted |= len(span.attributes) > _SDK_LIMIT

    def run(self, on_progress: Callable[[int], None]) -> Report:
        """Everything but the advice. `on_progress` counts model calls."""
        report = self._report
        if self._is_limit_lifted:
            self._full_calls.clear()
        report.spans, report.bytes = len(self._sizes), sum(self._sizes.values())
        report.cut_spans += len(self._full_calls)
        self._read_calls(on_progress)
        report.bounded = self._restorer.finish()
        whole_sizes = {number: self._restorer.sizes.get(number, size) for number, size in self._sizes.items()}
        if report.bounded:
            report.bounded.original_bytes = sum(whole_sizes.values())

        weights = sample(self._by_conversation(self._sizes), self._sizes, self._sizes, _FOR_TURN, False)
        remaining = self._play_turn(weights)
        sizes = self._sizes if report.stock else whole_sizes
        shares = {number: size * weights[number] for number, size in remaining.items()}
        fewer = sample(self._by_conversation(remaining), sizes, shares, _FOR_OTHERS, True)
        self._forecast({number: weight * weights[number] for number, weight in fewer.items()})
        report.sampled_spans = {"turn": len(weights), "others": len(fewer)}
        return report

    def _read_calls(self, on_progress: Callable[[int], None]) -> None:
        report, threads, waste = self._report, Threads(), WasteFinder(self._report.waste)
        marks = latest_marks(self._spool, self._options)
        for call in self._catalog.model_calls():
            key, prompt = key_of(call.span), call.prompt
            number = self._numbers[key]
            self._restorer.count(number, call.restored)
            report.model_calls += 1
            on_progress(report.model_calls)
            if call.is_hidden:
                report.hidden_calls += 1
                continue
            link, roles = threads.add(call), map(attrgetter("role"), prompt.messages[call.held :])
            self._calls[number] = bool(call.caller.tenant.session), "assistant" in roles
            if link.previous and link.previous[0] != key[0]:
                self._conversations.setdefault(key[0], self._conversation_of(link.previous[0]))
            # The limit on attributes cuts a flat list short, but leaves one inside a single attribute whole.
            is_cut = number in self._full_calls and prompt.address and prompt.address.codec == flat.CODEC
            if call.lacks_messages or is_cut:
                report.waste.skipped_calls += 1
            else:
                waste.add(call, link.thread, marks.get(number, 0))
        waste.finish()

    def _play_turn(self, weights: Mapping[int, float]) -> dict[int, int]:
        """Find what remains. Returns the size that is left of each span, in the order of playing."""
        remainder, remaining, counts = Remainder(), {}, defaultdict[str, float](float)
        replay = Replay(self._spool, [replace(self._options, window="turn", resend=False)])
        for number, span, lineage, (exported,) in replay.play(self._spool.span, weights):
            weight, kind = weights[number], lineage.facts[0].kind
            remaining[number] = sum(remainder.add(each, kind, weight) for each in exported)
            freshness = exported[-1].attributes.get(FRESHNESS)
            if freshness and exported[-1] is not span and number in self._calls:
                has_session, has_replies = self._calls[number]
                is_fresh = freshness == FRESH
                counts["calls_with_history"] += weight
                counts["fresh_calls"] += weight * is_fresh
                counts["calls_without_session"] += weight * (not has_session)
                counts["restarts_without_session"] += weight * (is_fresh and has_replies and not has_session)
        remainder.write_to(self._report)
        turn = round(sum(size * weights[number] for number, size in remaining.items()))
        if counts or not self._report.bounded or turn < 0.95 * self._report.bytes:
            self._report.stock = Stock({"turn": turn}, **{name: round(n) for name, n in counts.items()})
        return remaining

    def _forecast(self, weights: Mapping[int, float]) -> None:
        """If all is bounded already, the forecast is of the restored spans, bounded anew."""

        def sizes(options: Sequence[Options], load: Callable[[int], Span | None]) -> list[int]:
            totals = [0.0] * len(options)
            for played in Replay(self._spool, options).play(load, weights):
                for at, exported in enumerate(played.exported):
                    totals[at] += weights[played.number] * sum(map(span_size, exported))
            return list(map(round, totals))

        turn, delta, lossy = (replace(self._options, window=each) for each in _WINDOWS)
        if stock := self._report.stock:
            stored = replace(delta, resend=False), lossy
            *live, stock.windows["delta"], stock.windows["lossy"] = sizes(
                [turn, delta, *stored], self._spool.span
            )
            if stock.calls_without_session:
                (stock.live_with_sessions,) = sizes([turn], self._with_session)
        else:
            live = sizes([turn, delta], self._restorer.loader(weights))
        self._report.live_windows = dict(zip(_WINDOWS, live, strict=False))

    def _by_conversation(self, numbers: Iterable[int]) -> Iterable[list[int]]:
        groups: dict[str, list[int]] = defaultdict(list)
        for number in numbers:
            groups[self._sessions.get(number) or self._conversation_of(self._traces[number])].append(number)
        return groups.values()

    def _conversation_of(self, trace_id: int) -> str:
        return self._conversations.get(trace_id) or f"{trace_id:032x}"

    def _with_session(self, number: int) -> Span:
        """The span as it would be if each conversation had a session id."""
        span = self._spool.span(number)
        if number in self._sessions:
            return span
        session = {SpanAttributes.SESSION_ID: self._conversation_of(span.trace_id)}
        return span.with_content({**span.attributes, **session}, span.events)

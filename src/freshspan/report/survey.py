"""Measure stored spans. All are counted, restored and searched for waste; engines may see only a sample."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from freshspan.conventions.calls import REQUESTS
from freshspan.conventions.kinds import Kind
from freshspan.engine.options import Options
from freshspan.layout.attributes import FRESH, FRESHNESS
from freshspan.layout.lists import flat
from freshspan.layout.recognising import genai_kind, kind_of_span
from freshspan.prompts.catalog import Catalog
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.threads import Threads
from freshspan.report.conversations import Conversations
from freshspan.report.derived import without_derived
from freshspan.report.findings import Report, Stock
from freshspan.report.players import ProcessorPlayer, Sizes
from freshspan.report.remainder import Remainder
from freshspan.report.replay import Replay, latest_marks
from freshspan.report.restorer import Restorer
from freshspan.report.sampling import sample, weighed
from freshspan.report.set_ups import Trials, unshared
from freshspan.report.spool import Load, Spool
from freshspan.report.waste import WasteFinder
from freshspan.restoring import is_bounded
from freshspan.spans import Span
from freshspan.spans.ancestry import SpanKey, key_of
from freshspan.spans.sizes import span_size

_SDK_LIMIT = 128
#: The `least_cost` of the sample that is played under `turn`, and of the part of it for other options.
_FOR_TURN, _FOR_OTHERS = 40_000_000, 8_000_000
#: Among bounded spans, others count as stock only if `turn` would leave less than this share of all bytes.
_NOTHING_LEFT_TO_BOUND = 0.95


class _CallFacts(NamedTuple):
    has_session: bool
    #: Whether earlier replies are in its prompt.
    has_replies: bool


class Survey:
    """`add` every span, then `run`. Spans go by their numbers in the spool."""

    def __init__(self, spool: Spool, options: Options) -> None:
        self._spool = spool
        self._options = options
        self._report = Report()
        self._catalog = Catalog()
        self._restorer = Restorer(spool)
        self._conversations = Conversations()
        self._numbers: dict[SpanKey, int] = {}
        #: Of the wanted spans.
        self._sizes: dict[int, int] = {}
        #: Of the model calls that count, and have a prompt.
        self._calls: dict[int, _CallFacts] = {}
        #: Spans that are not model calls, but in which `show` may find a prompt.
        self._near_calls: list[int] = []
        #: Phoenix and Zipkin keep no count of what was dropped, but calls then stop at the very limit.
        self._full_calls: set[int] = set()
        self._is_limit_lifted = False

    def add(self, stored: Span, wanted: bool = True) -> None:
        """A span that is not `wanted` is there only so that others can be restored."""
        span = without_derived(stored)
        distinct_before = self._spool.distinct
        number = self._spool.add(span)
        if self._spool.distinct == distinct_before:
            self._report.duplicates += wanted
            return
        self._catalog.add(span, partial(self._spool.span, number), wanted)
        self._restorer.add(number, span, wanted)
        self._numbers.setdefault(key_of(span), number)
        if not wanted:
            return
        self._sizes[number] = span_size(span)
        if span is not stored:
            self._report.derived_bytes += span_size(stored) - self._sizes[number]
        self._conversations.add(number, span)
        self._note_kind(number, span)

    def _note_kind(self, number: int, span: Span) -> None:
        kind = genai_kind(span)
        if kind is not Kind.CALL and (kind or not span.attributes.keys().isdisjoint(REQUESTS)):
            self._near_calls.append(number)
        if span.dropped_attributes or span.dropped_events:
            self._report.cut_spans += 1
        elif kind is Kind.CALL and len(span.attributes) >= _SDK_LIMIT and not is_bounded(span):
            self._full_calls.add(number)
            self._is_limit_lifted |= len(span.attributes) > _SDK_LIMIT

    def run(self, on_progress: Callable[[int], None]) -> Report:
        """Everything but the advice. `on_progress` counts model calls."""
        report = self._report
        if self._is_limit_lifted:
            self._full_calls.clear()
        report.spans = len(self._sizes)
        report.bytes = sum(self._sizes.values())
        report.cut_spans += len(self._full_calls)
        self._read_calls(on_progress)
        if not any(call.has_session for call in self._calls.values()):
            self._read_traces_without_calls()
        report.bounded = self._restorer.finish()
        whole_sizes = {number: self._restorer.sizes.get(number, size) for number, size in self._sizes.items()}
        if report.bounded:
            report.bounded.original_bytes = sum(whole_sizes.values())

        grouped = self._conversations.grouped
        for_turn = sample(grouped(self._sizes), self._sizes, self._sizes, _FOR_TURN, may_cut=False)
        remaining = self._play_turn(for_turn)
        # The other options get a part of that sample, weighed by what `turn` has left of it.
        shares = {number: size * for_turn[number] for number, size in remaining.items()}
        sizes = self._sizes if report.stock else whole_sizes
        fewer = sample(grouped(remaining), sizes, shares, _FOR_OTHERS, may_cut=True)
        self._forecast({number: weight * for_turn[number] for number, weight in fewer.items()})
        report.sampled_spans = {"turn": len(for_turn), "others": len(fewer)}
        return report

    def _read_calls(self, on_progress: Callable[[int], None]) -> None:
        report = self._report
        threads = Threads()
        waste = WasteFinder(report.waste)
        marks = latest_marks(self._spool, self._options)
        for call in self._catalog.model_calls():
            number = self._numbers[key_of(call.span)]
            self._restorer.count(number, call.restored)
            report.model_calls += 1
            on_progress(report.model_calls)
            if call.is_hidden:
                report.hidden_calls += 1
                continue
            has_replies = any(message.role == "assistant" for message in call.prompt.messages[call.held :])
            self._calls[number] = _CallFacts(bool(call.caller.tenant.session), has_replies)
            if not call.caller.tenant.session and call.prompt.messages:
                self._conversations.note_prompt(call.span.trace_id, call.prompt)
            link = threads.add(call)
            if link.previous and link.previous[0] != call.span.trace_id:
                self._conversations.join(call.span.trace_id, link.previous[0])
            if call.lacks_messages or self._is_prompt_cut(number, call):
                report.waste.skipped_calls += 1
            else:
                waste.add(call, link.thread, marks.get(number, 0))
        waste.finish()

    def _is_prompt_cut(self, number: int, call: Call) -> bool:
        """The limit on attributes cuts a flat list short, but leaves one inside a single attribute whole."""
        address = call.prompt.address
        return number in self._full_calls and address is not None and address.codec == flat.CODEC

    def _read_traces_without_calls(self) -> None:
        """Their spans may hold prompts too, which tell their conversation."""
        trace_of = self._conversations.trace_of
        with_calls = set(map(trace_of, self._calls))
        for number in self._near_calls:
            if trace_of(number) in with_calls:
                continue
            other = self._catalog.read(self._spool.span(number))
            self._conversations.join_by_prompt(trace_of(number), other.prompt)
            if not self._calls and not other.is_hidden:
                self._report.other_prompts += 1

    def _play_turn(self, weights: Mapping[int, float]) -> dict[int, int]:
        """Find what remains. Returns the size that is left of each span, in the order of playing."""
        remainder = Remainder()
        remaining: dict[int, int] = {}
        counts: dict[str, float] = defaultdict(float)
        replay = Replay(self._spool, [replace(self._options, window="turn", resend=False)])
        for number, span, _, (exported,) in replay.play(self._spool.span, weights):
            weight, kind = weights[number], kind_of_span(span)
            remaining[number] = sum(remainder.add(each, kind, weight) for each in exported)
            freshness = exported[-1].attributes.get(FRESHNESS)
            if freshness and exported[-1] is not span and number in self._calls:
                for name in _counts_of(self._calls[number], is_fresh=freshness == FRESH):
                    counts[name] += weight
        remainder.write_to(self._report)
        turn = weighed(remaining, weights)
        if counts or not self._report.bounded or turn < _NOTHING_LEFT_TO_BOUND * self._report.bytes:
            self._report.stock = Stock({"turn": turn}, **{name: round(n) for name, n in counts.items()})
        return remaining

    def _forecast(self, weights: Mapping[int, float]) -> None:
        """If all is bounded already, the forecast is of the restored spans, bounded anew."""
        report = self._report
        processor = ProcessorPlayer(self._spool)
        trials = Trials(
            processor, self._conversations, self._options, weights, self._sizes, self._calls, self._near_calls
        )
        load = self._spool.span if report.stock else self._restorer.loader(trials.numbers)
        live_under_delta = self._forecast_windows(processor, load, weights)
        is_all_there = report.stock or not report.bounded or report.bounded.is_whole
        if is_all_there and (self._calls or report.other_prompts):
            report.best = trials.best(load, live_under_delta)

    def _forecast_windows(
        self, processor: ProcessorPlayer, load: Load, weights: Mapping[int, float]
    ) -> Sizes:
        """Returns the size of each span under `delta`, with catch-ups."""
        turn = replace(unshared(self._options), window="turn")
        delta = replace(turn, window="delta")
        stock = self._report.stock
        as_bound = [replace(delta, resend=False), replace(turn, window="lossy")] if stock else []
        live_turn, live_delta, *stored = processor.play_each([turn, delta, *as_bound], load, weights)
        self._report.live_windows["turn"] = weighed(live_turn, weights)
        self._report.live_windows["delta"] = weighed(live_delta, weights)
        if stock:
            for options, sizes in zip(as_bound, stored, strict=True):
                stock.windows[options.window] = weighed(sizes, weights)
            if stock.calls_without_session:
                sizes = processor.play(turn, self._conversations.with_sessions(load), weights)
                stock.live_with_sessions = weighed(sizes, weights)
        return live_delta


def _counts_of(call: _CallFacts, is_fresh: bool) -> list[str]:
    """The members of `Stock` that count this call."""
    names = ["calls_with_history"]
    if is_fresh:
        names.append("fresh_calls")
    if not call.has_session:
        names.append("calls_without_session")
        if is_fresh and call.has_replies:
            names.append("restarts_without_session")
    return names

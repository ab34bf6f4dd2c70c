"""Measure a spool of spans, in two passes.

The first plays them in time order to a pipeline for each window. The second takes one ledger at a time,
so that no more than one conversation is ever in memory, to restore it and to look for waste. A stock
call is given the ledger that the live code would give it, which keeps interleaved users, sub-agents and
compactions apart.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from freshspan.conventions.kinds import Kind, kind_of
from freshspan.conventions.lists import ListKind
from freshspan.conventions.roles import ASSISTANT
from freshspan.engine import window
from freshspan.engine.options import Options, Window
from freshspan.layout.attributes import FRESH, FRESHNESS, LAYOUT, LEDGER
from freshspan.layout.lists import find_lists
from freshspan.prompts import is_model_call
from freshspan.report.findings import Attribute, Bounded, Report, Stock
from freshspan.report.replay import Played, replay
from freshspan.report.spool import Spool
from freshspan.report.waste import WasteFinder
from freshspan.restoring import Archive, Restored, is_history_span
from freshspan.spans import Span
from freshspan.spans.sizes import attribute_size, event_size, span_size

WINDOWS: tuple[Window, ...] = ("turn", "delta", "lossy")

_SDK_LIMIT = 128
_LISTED, _EXPLAINED = 8, 3
#: Beyond this many names of attributes, the smaller half is forgotten.
_MAX_NAMES = 10_000
_SPANS = {
    Kind.CALL: "model calls",
    Kind.AGENT: "agent spans",
    Kind.TOOL: "tool and retrieval spans",
    Kind.OTHER: "other spans",
}


def survey(spool: Spool, options: Options, on_progress: Callable[[int], None]) -> Report:
    """Everything but the advice. `on_progress` counts up to twice the number of spans."""
    return _Survey(spool, on_progress).run(options)


class _Survey:
    def __init__(self, spool: Spool, on_progress: Callable[[int], None]) -> None:
        self._spool, self._on_progress, self._done = spool, on_progress, 0
        self._report = Report(duplicates=spool.duplicates)
        self._stock, self._bounded = Stock(dict.fromkeys(WINDOWS, 0)), Bounded()
        self._remaining: Counter[tuple[str, str]] = Counter()
        self._waste = WasteFinder()
        #: Spans with a model call as their child, and whether it has a history. Two instrumentors often
        #: record one call, one inside the other, and it must count once.
        self._wrappers: dict[int | None, bool] = {}
        #: The outer ones of such pairs.
        self._repeats: set[int] = set()
        #: Calls with exactly as many attributes as the limit allows, and the most that any call has.
        self._full_calls = self._most_attributes = 0

    def run(self, options: Options) -> Report:
        for played in replay(self._spool, [replace(options, window=each) for each in WINDOWS]):
            if played.entry.is_selected:
                self._measure(played)
            self._step(1 if self._join_ledger(played) else 2)
        for ids in self._spool.groups():
            self._follow(ids)

        report = self._report
        report.cut_spans += self._full_calls if self._most_attributes == _SDK_LIMIT else 0
        report.bounded = self._bounded if self._bounded.spans else None
        report.stock = self._stock if self._stock.calls_with_history or not report.bounded else None
        report.largest_attributes = [Attribute(*key, n) for key, n in self._remaining.most_common(_LISTED)]
        report.waste = self._waste.result()
        return report

    def _step(self, count: int) -> None:
        self._done += count
        self._on_progress(self._done)

    # The first pass

    def _measure(self, played: Played) -> None:
        report, span, size = self._report, played.span, span_size(played.span)
        report.spans += 1
        report.bytes += size
        report.cut_spans += _has_dropped(span)
        if not _is_bounded(span):
            self._bounded.original_bytes += size
        for name, exported in zip(WINDOWS, played.exported, strict=True):
            self._stock.windows[name] += size if exported[-1] is span else sum(map(span_size, exported))
        for each in played.exported[0]:
            self._count_attributes(each)
        inner_has_history = self._wrappers.pop(played.entry.id, None)
        if not is_model_call(span):
            return
        report.model_calls += inner_has_history is None
        if not _is_bounded(span) and not _has_dropped(span):
            self._full_calls += len(span.attributes) == _SDK_LIMIT
            self._most_attributes = max(self._most_attributes, len(span.attributes))
        has_history = _is_bounded(played.exported[0][-1])
        if has_history:
            self._count_call(played, played.exported[0][-1], is_repeat=bool(inner_has_history))
        parent = played.entry.parent
        self._wrappers[parent] = has_history or inner_has_history or self._wrappers.get(parent, False)

    def _count_attributes(self, span: Span) -> None:
        attributes = span.attributes
        on = _SPANS[kind_of(attributes)]
        for key, value in attributes.items():
            self._remaining[_family(key), on] += attribute_size(key, value)
        for event in span.events:
            self._remaining["(events)", on] += event_size(event)
        if len(self._remaining) > _MAX_NAMES:
            self._remaining = Counter(dict(self._remaining.most_common(_MAX_NAMES // 2)))

    def _count_call(self, played: Played, bounded: Span, *, is_repeat: bool) -> None:
        attributes = bounded.attributes
        is_fresh = attributes.get(FRESHNESS) == FRESH
        reading = find_lists(attributes, bounded.events, Kind.CALL)
        for found in () if is_fresh else reading.lists:
            stop = (
                window.leading_instructions(found.outline.roles) if found.kind is ListKind.HISTORY else None
            )
            self._report.instruction_and_tool_bytes += sum(found.outline.sizes[:stop])
        if is_repeat:
            self._repeats.add(played.entry.id)
        elif bounded is not played.span:
            self._stock.calls_with_history += 1
            self._stock.fresh_calls += is_fresh
            if not played.has_session:
                self._stock.calls_without_session += 1
                has_replies = any(ASSISTANT in found.outline.roles for found in reading.histories)
                self._stock.restarts_without_session += is_fresh and has_replies

    def _join_ledger(self, played: Played) -> bool:
        """Note a span for the second pass, if that has anything to do for it."""
        ledger = played.exported[0][-1].attributes.get(LEDGER)
        if not _is_bounded(played.span) and not (ledger and is_model_call(played.span)):
            return False
        self._spool.join(str(ledger or played.entry.id), played.entry.id)
        return True

    # The second pass

    def _follow(self, ids: Sequence[int]) -> None:
        # Adding a stock span to an archive does nothing, and a ledger's spans are all stock or all bounded.
        archive = Archive(map(self._spool.span, ids) if _is_bounded(self._spool.span(ids[0])) else ())
        self._waste.begin_conversation()
        for id in ids:
            span = self._spool.span(id)
            if self._spool.entry(id).is_selected and not is_history_span(span):
                restored = archive.restore(span)
                if _is_bounded(span):
                    self._count_bounded(span, restored)
                if is_model_call(span) and id not in self._repeats:
                    self._waste.add(restored.span, is_cut=self._is_cut(span))
            self._step(1)

    def _count_bounded(self, span: Span, restored: Restored) -> None:
        bounded, attributes = self._bounded, span.attributes
        bounded.spans += 1
        bounded.fresh += attributes.get(FRESHNESS) == FRESH
        bounded.original_bytes += span_size(restored.span)
        if not restored.missing:
            bounded.restorable += 1
        elif LEDGER not in attributes and LAYOUT not in attributes:
            bounded.lossy += 1
        elif len(bounded.incomplete) < _EXPLAINED:
            bounded.incomplete.append(restored.describe())

    def _is_cut(self, span: Span) -> bool:
        """Phoenix and Zipkin keep no count of what was dropped, but calls then stop at the very limit."""
        return _has_dropped(span) or len(span.attributes) == self._most_attributes == _SDK_LIMIT


def _is_bounded(span: Span) -> bool:
    return not span.attributes.keys().isdisjoint((FRESHNESS, LEDGER, LAYOUT))


def _has_dropped(span: Span) -> bool:
    return bool(span.dropped_attributes or span.dropped_events)


@lru_cache(1 << 14)
def _family(key: str) -> str:
    """One name for all the attributes of a flat list, and for freshspan's own."""
    return re.sub(r"(?<=^freshspan\.).*|(?<=\.)\d+(\..*)?$", "*", key, count=1)

"""Count what a span lacks, and put it in words that hold none of its content."""

from collections import Counter
from collections.abc import Iterable, Sequence

from freshspan.layout import ListLayout
from freshspan.restoring.filling import FilledSpan
from freshspan.restoring.gap_notes import counted
from freshspan.restoring.gathering import GatheredList
from freshspan.restoring.holders import NamedHolder
from freshspan.restoring.list_notes import ItemKind, item_kind
from freshspan.restoring.opened import MatchedText

#: A reason names up to this many attributes, and up to this many holders.
_MAX_NAMES, _MAX_HOLDERS = 3, 6


class Shortfall:
    """A span may have its history or its tools in several forms. The form that lacks most is counted."""

    def __init__(self) -> None:
        #: The items that are absent, and the items that are absent or have gaps inside.
        self._absent: Counter[ItemKind] = Counter()
        self._absent_or_incomplete: Counter[ItemKind] = Counter()
        #: The items that damaged lists had left out.
        self._unplaced: Counter[ItemKind] = Counter()
        self._parts = 0
        self._changed_texts = 0
        #: Names of attributes: those with gap notes inside, and those that no longer fit the layout.
        self._incomplete: list[str] = []
        self._changed: list[str] = []
        #: The attributes in which holes remain.
        self.with_holes: set[str] = set()
        self.holders: set[NamedHolder] = set()

    def add_filled(self, filled: FilledSpan) -> None:
        self._parts += len(filled.lacking.parts)
        self._incomplete += [text.layout.attribute for text in filled.incomplete]
        self.with_holes.update(self._incomplete)
        self.holders |= filled.lacking.holders

    def add_changed_text(self, text: MatchedText) -> None:
        self._changed_texts += 1
        self._changed.append(text.layout.attribute)
        self.with_holes.add(text.layout.attribute)

    def add_list(self, entry: ListLayout, gathered: GatheredList) -> None:
        absent = len(gathered.state.gaps)
        if not absent and not gathered.incomplete_items:
            return
        kind = item_kind(entry.address)
        self._absent[kind] = max(self._absent[kind], absent)
        lacking = absent + gathered.incomplete_items
        self._absent_or_incomplete[kind] = max(self._absent_or_incomplete[kind], lacking)
        self.holders |= gathered.holders
        if gathered.incomplete_items:
            self._incomplete.append(entry.attribute or "events")
            self.with_holes.add(entry.attribute)

    def add_damaged_list(self, entry: ListLayout) -> None:
        kind = item_kind(entry.address)
        self._unplaced[kind] = max(self._unplaced[kind], entry.length - entry.carried)
        self._changed.append(entry.attribute or "events")

    @property
    def messages(self) -> int:
        return max(self._absent[ItemKind.MESSAGE], self._unplaced[ItemKind.MESSAGE])

    @property
    def count(self) -> int:
        items = sum(max(self._absent_or_incomplete[kind], self._unplaced[kind]) for kind in ItemKind)
        count = items + self._parts + self._changed_texts
        return max(count, 1) if self._changed else count

    def reason(self) -> str:
        clauses = []
        if self._changed:
            clauses.append(f"its {_listed(_some_names(self._changed))} changed after export")
        lacks = [f"{self._absent[kind]} of its {kind.value}s" for kind in ItemKind if self._absent[kind]]
        parts = self._parts + self._absent_or_incomplete.total() - self._absent.total()
        if parts:
            lacks.append(f"{counted(parts, 'part')} of its {_listed(_some_names(self._incomplete))}")
        if lacks:
            verb = "is" if parts + self._absent.total() == 1 else "are"
            clauses.append(f"{_listed(lacks)} {verb} on no span given")
        if self.holders:
            clauses.append(f"it lacks shared instructions or tools, which are on {_some_spans(self.holders)}")
        return "; ".join(clauses)


def _some_names(names: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(names))
    if len(distinct) <= _MAX_NAMES:
        return distinct
    return [*distinct[:_MAX_NAMES], counted(len(distinct) - _MAX_NAMES, "other attribute")]


def _some_spans(holders: Iterable[NamedHolder]) -> str:
    spans = [f"span {holder.span_id:016x} of trace {holder.trace_id:032x}" for holder in sorted(holders)]
    if len(spans) > _MAX_HOLDERS:
        spans[_MAX_HOLDERS:] = [counted(len(spans) - _MAX_HOLDERS, "other span")]
    return _listed(spans)


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"

"""Lists inside JSON text. The text is cut and spliced: parsing and dumping would change its bytes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from typing import Any

from freshspan.layout import ListLayout
from freshspan.layout.lists.base import SpanBuilder, SpanList


@dataclass(slots=True, eq=False)
class _InText(SpanList):
    #: The attribute's whole text, and where the list starts and ends in it.
    text: str
    start: int
    end: int

    def _render(self, items: Sequence[str], original: ListLayout | None = None) -> str:
        raise NotImplementedError

    def value(self, position: int) -> Any:
        return json.loads(self.item(position), strict=False)

    def write(self, body: SpanBuilder, items: Sequence[Any], original: ListLayout | None = None) -> None:
        splice = (self.start, self.end, self._render(items, original))
        body.splices.setdefault(self.address.attribute, []).append(splice)

    def keep_alone(self, body: SpanBuilder, positions: Sequence[int]) -> None:
        text = self._render([self.item(position) for position in positions])
        for step in reversed(self.address.path):
            text = f"[{text}]" if step == 0 else f"{{{json.dumps(step)}: {text}}}"
        body.attributes[self.address.attribute] = text


@dataclass(slots=True, eq=False)
class JsonArray(_InText):
    def item(self, position: int) -> str:
        return self.text[self._start_of(position) : self._end_of(position)]

    def keep(self, body: SpanBuilder, runs: Sequence[range]) -> None:
        inside = self.start + 1
        splices = body.splices.setdefault(self.address.attribute, [])
        if not runs:
            splices.append((inside, self.end - 1, ""))
            return
        # The items before the first that stays go with the comma after them.
        if runs[0].start:
            splices.append((self._start_of(0), self._start_of(runs[0].start), ""))
        # Any other goes with the comma before it.
        next_starts = [*(run.start for run in runs[1:]), len(self)]
        for run, next_start in zip(runs, next_starts, strict=True):
            if next_start > run.stop:
                splices.append((self._end_of(run.stop - 1), self._end_of(next_start - 1), ""))

    def _start_of(self, position: int) -> int:
        before_gap = self._end_of(position - 1) if position else self.start + 1
        return before_gap + len(self.outline.gaps[position])

    def _end_of(self, position: int) -> int:
        return self.start + 1 + self.outline.ends[position]

    def describe(self, entry: ListLayout) -> None:
        if len(entry.presence) > 1:
            entry.spacing = [(self.outline.gaps[0], 1)]
            for gap, run in groupby(self.outline.gaps[1:]):
                entry.spacing.append((gap, len(list(run))))
            entry.spacing.append((self._last_gap(), 1))

    def _last_gap(self) -> str:
        return self.text[self.start + 1 + self.outline.end : self.end - 1]

    def _render(self, items: Sequence[str], original: ListLayout | None = None) -> str:
        if original and original.spacing:
            spacing = chain.from_iterable(repeat(gap, count) for gap, count in original.spacing)
            return "".join(["[", *chain.from_iterable(zip(spacing, [*items, "]"], strict=True))])
        if not items:
            return "[]"
        gaps = self.outline.gaps
        first = gaps[0] if gaps else ""
        between = gaps[1] if len(gaps) > 1 else ", "
        return f"[{first}{between.join(items)}{self._last_gap()}]"


@dataclass(slots=True, eq=False)
class JsonSingle(_InText):
    """A string or an object, as a list of one. Left out, it is an empty string or object."""

    def item(self, position: int) -> str:
        return self.text[self.start : self.end]

    def _render(self, items: Sequence[str], original: ListLayout | None = None) -> str:
        if items:
            return items[0]
        return '""' if self.text[self.start] == '"' else "{}"

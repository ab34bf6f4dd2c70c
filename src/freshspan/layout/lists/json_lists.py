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
        ends = self.outline.ends
        start = (ends[position - 1] if position else 0) + len(self.outline.gaps[position])
        return self.text[self.start + 1 + start : self.start + 1 + ends[position]]

    def keep(self, body: SpanBuilder, runs: Sequence[range]) -> None:
        ends, gaps, inside = self.outline.ends, self.outline.gaps, self.start + 1
        splices = body.splices.setdefault(self.address.attribute, [])
        if not runs:
            splices.append((inside, self.end - 1, ""))
            return
        # An item goes with the comma before it. Those before the first that stays go with the one after.
        if first := runs[0].start:
            splices.append((inside + len(gaps[0]), inside + ends[first - 1] + len(gaps[first]), ""))
        for run, following in zip(runs, [*[run.start for run in runs[1:]], len(ends)], strict=True):
            if following > run.stop:
                splices.append((inside + ends[run.stop - 1], inside + ends[following - 1], ""))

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
        first, between = gaps[0] if gaps else "", gaps[1] if len(gaps) > 1 else ", "
        return f"[{first}{between.join(items)}{self._last_gap()}]"


@dataclass(slots=True, eq=False)
class JsonSingle(_InText):
    """A string or an object, as a list of one. Left out, it is an empty string or object."""

    def item(self, position: int) -> str:
        return self.text[self.start : self.end]

    def _render(self, items: Sequence[str], original: ListLayout | None = None) -> str:
        return items[0] if items else '""' if self.text[self.start] == '"' else "{}"

"""Restore only the beginnings of a span's texts, as a table shows them. That takes far fewer other spans."""

import math
from collections.abc import Callable, Collection

from freshspan.layout import hint
from freshspan.layout.lists import json_text
from freshspan.layout.pieces import notes
from freshspan.restoring.filling import HoleFiller
from freshspan.restoring.gathering import ItemGatherer
from freshspan.restoring.items import ItemIndex
from freshspan.restoring.opened import Opened
from freshspan.restoring.pieces import PieceIndex
from freshspan.restoring.results import finished
from freshspan.spans import Span

#: Stands in for an item that is not at hand. Valid JSON cannot hold it.
_ABSENT = "\0"
#: A gap note may come inside brackets and quotes that the original lacks, but never this many.
_BEFORE_A_NOTE = 100


class Previewer:
    """It remembers what it has looked up, so make a new one when either index changes."""

    def __init__(self, pieces: PieceIndex, items: ItemIndex) -> None:
        self._filler = HoleFiller(pieces)
        self._gatherer = ItemGatherer(items, self._filler)

    def preview(
        self, opened: Opened, is_wanted: Callable[[str], bool], may_be_cut: Collection[str], length: int
    ) -> Span | None:
        """See `Archive.preview`. Raises `FillsTooLarge`."""
        texts = [text for text in opened.texts if text.layout.event < 0 and is_wanted(text.layout.attribute)]
        entries = [entry for entry in opened.layout.lists if is_wanted(entry.attribute)]
        is_plain = all(entry.codec in (json_text.CODEC, json_text.SINGLE_CODEC) for entry in entries)
        if not is_plain or any(text.has_changed for text in texts):
            return None
        filled = self._filler.fill(opened, texts)
        matched = opened.lists(filled.span, entries)
        if matched.damaged:
            return None

        with_gaps = {text.layout.attribute for text in filled.incomplete}
        body = matched.reading.body()
        for entry, found in matched.sound:
            gathered = self._gatherer.gather(opened.ledger, entry, found, math.inf)
            first_gap = next(iter(gathered.state.gaps), entry.length)
            if first_gap < entry.length or gathered.incomplete_items:
                with_gaps.add(entry.attribute)
            # With as many items as the original, the list gets the original's spacing.
            found.write(body, gathered.items[:first_gap] + [_ABSENT] * (entry.length - first_gap), entry)
        attributes = {name: value for name, value in body.spliced().items() if is_wanted(name)}
        hint.remove(attributes, opened.layout.hint)

        for name in with_gaps:
            attributes[name] = _before_any_gap(attributes[name])
            if name not in may_be_cut or len(attributes[name]) < length:
                return None
        return finished(opened.span.with_content(attributes, opened.span.events), 0)


def _before_any_gap(text: str) -> str:
    text = text.partition(_ABSENT)[0]
    before, note, _ = text.partition(notes.START)
    return before[:-_BEFORE_A_NOTE] if note else text

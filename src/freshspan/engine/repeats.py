"""The second step: after the window, leave out whatever else on a span repeats."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any

from msgspec import Struct

from freshspan.conventions import texts
from freshspan.engine.cutter import MIN_BYTES, Cutter, min_bytes
from freshspan.engine.pool import Level
from freshspan.engine.protection import ListPlace, Rule, Setting, rule_for
from freshspan.engine.tally import Tally
from freshspan.layout import Layout, TextLayout
from freshspan.layout.attributes import STALE
from freshspan.layout.pieces import MAX_TEXT_BYTES
from freshspan.layout.pieces.shapes import KEPT
from freshspan.layout.runs import MAX_ITEMS, pack_numbers
from freshspan.spans import Changes, Event, Span

#: Deeper JSON might split here, and overflow the stack of whoever restores it.
_MAX_NESTING = 400
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NESTING_STEPS = dict(zip(b"[]{}", (1, -1, 1, -1), strict=True))
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?\Z)', re.DOTALL)
_INDEX = re.compile(r"\.([0-9]{1,18})(?=\.)")
_MAX_TRIES = 4

#: A text with its level, its rule, its event's index or -1, and its key.
_Candidate = tuple[Level, Rule, int, str, bytes]


class InLedger(Struct, frozen=True):
    """What this step must know of the one before it."""

    freshness: str | None = None
    #: The lists that the ledger numbers in JSON text, by attribute.
    lists: Mapping[str, tuple[ListPlace, ...]] = {}
    #: Whether its messages are there to mend a loss, and so must rely on no earlier request.
    is_catch_up: bool = False


NO_LEDGER = InLedger()


class Removal(Struct):
    """A span's content with its repeats left out."""

    attributes: dict[str, Any]
    events: Sequence[Event]
    texts: list[TextLayout]
    tally: Tally
    saved: int

    def describe(self, described: Layout) -> Layout:
        described.texts, described.pieces = self.texts, pack_numbers(self.tally.numbers)
        if any(text.event >= 0 for text in self.texts):
            described.events = len(self.events)
        return described


def has_long_text(attributes: Mapping[str, Any], events: Sequence[Event], window: str) -> bool:
    least = min_bytes(window) // 4
    for value in attributes.values():
        if type(value) is str and len(value) >= least and (len(value) >= 4 * least or not value.isascii()):
            return True
    return any(has_long_text(event.attributes, (), window) for event in events)


def remove_repeats(span: Span, tally: Tally, setting: Setting, ledger: InLedger) -> Removal | None:
    """None if the span has nothing to give or take, or is past the format's limits."""
    candidates = _candidates(span, setting, ledger.lists, min_bytes(setting.window))
    if not candidates or sum(len(each[-1]) for each in candidates) > MAX_TEXT_BYTES:
        return None
    for _ in range(_MAX_TRIES):
        try:
            return _cut_all(span, candidates, tally, setting, ledger)
        except _Uncuttable as error:
            del candidates[error.args[0]]
            tally.reset()
    return None


class _Uncuttable(Exception):
    """The candidate at this index uses a member's name twice, or is nested too deeply."""


def _cut_all(
    span: Span, candidates: list[_Candidate], tally: Tally, setting: Setting, ledger: InLedger
) -> Removal | None:
    cutter, layouts, saved = Cutter(tally, setting.window), [], 0
    changes: Changes = {}
    for at, (level, rule, event, key, text) in enumerate(candidates):
        lists = ledger.lists.get(key, ())
        has_messages = bool(lists) or event >= 0 or key.startswith(texts.FLAT_HISTORIES)
        has_only_messages = has_messages and not (lists and lists[0].path)
        tally.begin_text(
            level,
            stands_alone=has_messages and ledger.is_catch_up,
            in_ledger=has_only_messages and ledger.freshness == STALE,
        )
        try:
            cut, shape = cutter.attribute(text, rule, has_list=bool(lists))
        except ValueError:
            raise _Uncuttable(at) from None
        if shape == KEPT:
            continue
        if _is_too_deep(cut):
            raise _Uncuttable(at)
        layouts.append(TextLayout(key, shape, event))
        if cut is not text:
            changes.setdefault(event, {})[key] = cut.decode()
            saved += len(text) - len(cut)
    if not layouts or len(tally.numbers) > MAX_ITEMS:
        return None
    return Removal(*span.changed_content(changes), layouts, tally, saved)


def _candidates(
    span: Span, setting: Setting, lists: Mapping[str, tuple[ListPlace, ...]], least: int
) -> list[_Candidate]:
    """The texts to cut. Those that others may rely on come first."""
    holders: list[tuple[int, bool, Mapping[str, Any]]] = [(-1, False, span.attributes)]
    # A backend that sorts events by time would put others under these indices.
    if span.events and all(a.timestamp <= b.timestamp for a, b in pairwise(span.events)):
        for at, event in enumerate(span.events):
            if event.name != "exception":
                holders.append((at, event.name.startswith(texts.VIEWED_EVENTS), event.attributes))
    found = []
    for at, is_viewed, attributes in holders:
        sparse = None
        for key, value in _long_texts(attributes, least):
            if not (ruled := rule_for(key, setting, is_viewed, lists.get(key, ()))):
                continue
            if _indices_in(key):
                sparse = _sparse_lists(tuple(attributes)) if sparse is None else sparse
                if sparse and key.startswith(sparse):
                    continue
            try:
                if len(text := value.encode()) >= (least if _is_content(key) else MIN_BYTES):
                    found.append((*ruled, at, key, text))
            except UnicodeEncodeError:
                # The OTLP encoder drops such an attribute.
                continue
    found.sort(key=itemgetter(0), reverse=True)
    return found


def _long_texts(attributes: Mapping[str, Any], least: int) -> list[tuple[str, str]]:
    """Those that may have this many bytes. A character has at most four."""
    return [
        (key, value)
        for key, value in attributes.items()
        if type(value) is str and (len(value) >= least or (not value.isascii() and 4 * len(value) >= least))
    ]


@lru_cache(maxsize=4096)
def _is_content(key: str) -> bool:
    """Any other attribute must be longer to lose anything: people filter and group by short values."""
    return texts.CONTENT.search(key) is not None


def _sparse_lists(keys: tuple[str, ...]) -> tuple[str, ...]:
    """The flat lists whose indices have holes. Phoenix closes those, and so renames the attributes."""
    return _few_sparse_lists(keys) if len(keys) < 100 else _all_sparse_lists(keys)


def _all_sparse_lists(keys: tuple[str, ...]) -> tuple[str, ...]:
    items = set(chain.from_iterable(map(_indices_in, keys)))
    lengths = Counter([prefix for prefix, _ in items])
    return tuple({prefix for prefix, index in items if index >= lengths[prefix]})


_few_sparse_lists = lru_cache(maxsize=128)(_all_sparse_lists)


@lru_cache(maxsize=4096)
def _indices_in(key: str) -> tuple[tuple[str, int], ...]:
    return tuple((key[: match.start() + 1], int(match[1])) for match in _INDEX.finditer(key))


def _is_too_deep(text: bytes) -> bool:
    """Brackets inside strings, as in coloured logs, are set aside only if the quick count is too high."""
    if len(text) < 2 * _MAX_NESTING or not text.lstrip().startswith((b"[", b"{", b'"')):
        return False
    return _nesting(text) > _MAX_NESTING and _nesting(_STRING.sub(b"", text)) > _MAX_NESTING


def _nesting(text: bytes) -> int:
    brackets = text.translate(None, _NOT_BRACKETS)
    return max(accumulate(map(_NESTING_STEPS.__getitem__, brackets))) if len(brackets) > _MAX_NESTING else 0

"""The second step: after the window, leave out whatever else on a span repeats."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from operator import itemgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from freshspan.conventions import texts
from freshspan.engine.cutter import MIN_BYTES, Cutter
from freshspan.engine.pool import Level, Piece, Pool
from freshspan.engine.protection import ListPlace, Rule, Setting, rule_for
from freshspan.layout import TextLayout
from freshspan.layout.pieces import MAX_TEXT_BYTES
from freshspan.layout.pieces.shapes import KEPT
from freshspan.layout.runs import MAX_ITEMS
from freshspan.spans import Event, Span

#: Deeper JSON might split here, and overflow the stack of whoever restores it.
_MAX_NESTING = 400
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NESTING_STEPS = dict(zip(b"[]{}", (1, -1, 1, -1), strict=True))
_INDEX = re.compile(r"\.([0-9]{1,18})(?=\.)")


class Removal(Struct):
    """A span's content with its repeats left out, and what its layout must say of that."""

    attributes: dict[str, Any]
    events: Sequence[Event]
    texts: list[TextLayout]
    numbers: list[int]
    given: dict[Piece, int]
    saved: int
    #: Whether any of its pieces was seen before, delivered or not.
    has_seen_before: bool


def has_long_text(attributes: Mapping[str, Any], events: Sequence[Event], window: str) -> bool:
    least = MIN_BYTES[window] // 4
    for value in attributes.values():
        if type(value) is str and len(value) >= least and (len(value) >= 4 * least or not value.isascii()):
            return True
    return any(has_long_text(event.attributes, (), window) for event in events)


def remove_repeats(
    span: Span,
    pool: Pool,
    in_request: Mapping[Piece, int],
    setting: Setting,
    lists: Mapping[str, tuple[ListPlace, ...]],
    is_catch_up: bool,
    request: int,
) -> Removal | None:
    """None if the span has nothing to give or take, or is past the format's limits.

    Args:
        lists: The lists that a ledger numbers, by the attribute that they are in.
        is_catch_up: Whether its messages must stand alone, since they are to mend a loss.
        request: The number of the pool's request that it will be in. With 0, no catch-up is due.
    """
    window = "delta" if setting.is_delta else "turn"
    candidates = _candidates(span, setting, lists, MIN_BYTES[window])
    if not candidates or sum(len(each[-1]) for each in candidates) > MAX_TEXT_BYTES:
        return None
    cutter, layouts, saved = Cutter(pool, in_request, window, span.trace_id), [], 0
    is_stale = setting.has_ledger and not setting.is_fresh
    changes: dict[int, dict[str, str]] = {}
    for level, rule, event, key, text in candidates:
        is_message = event >= 0 or key in lists or key.startswith(texts.FLAT_HISTORIES)
        try:
            cut, shape = cutter.attribute(
                text,
                level,
                rule,
                has_list=key in lists,
                is_prose=key.endswith(texts.PROSE),
                request=math.inf if is_catch_up and is_message else request,
                in_ledger=is_message and is_stale and _is_all_in_list(lists.get(key)),
            )
        except ValueError:
            # An object uses a name twice.
            return None
        if shape == KEPT:
            continue
        if _is_too_deep(cut):
            return None
        layouts.append(TextLayout(key, shape, event))
        if cut is not text:
            changes.setdefault(event, {})[key] = cut.decode()
            saved += len(text) - len(cut)
    if not layouts or len(cutter.numbers) > MAX_ITEMS:
        return None
    attributes = {**span.attributes, **changes.pop(-1, {})}
    events = list(span.events) if changes else span.events
    for at, changed in changes.items():
        events[at] = replace(events[at], attributes={**events[at].attributes, **changed})  # type: ignore[index]
    return Removal(attributes, events, layouts, cutter.numbers, cutter.given, saved, cutter.has_seen_before)


def _is_all_in_list(places: tuple[ListPlace, ...] | None) -> bool:
    """Of an attribute that holds messages: whether it holds nothing beside them."""
    return not places or not places[0].path


def _candidates(
    span: Span, setting: Setting, lists: Mapping[str, tuple[ListPlace, ...]], least: int
) -> list[tuple[Level, Rule, int, str, bytes]]:
    """The texts to cut, each with its event's index or -1. Those that others may rely on come first."""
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
                if len(text := value.encode()) >= (least if _is_content(key) else MIN_BYTES["turn"]):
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
    if (
        len(text) < 2 * _MAX_NESTING
        or len(brackets := text.translate(None, _NOT_BRACKETS)) < 2 * _MAX_NESTING
    ):
        return False
    return max(accumulate(map(_NESTING_STEPS.__getitem__, brackets))) > _MAX_NESTING

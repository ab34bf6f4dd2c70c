"""Which texts of a span the repeats step looks at, and under which rules."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

from msgspec import Struct

from freshspan.conventions import texts
from freshspan.engine.repeats.cutter import MIN_BYTES, min_bytes
from freshspan.engine.repeats.protection import ListPlace, Rule, Setting, rule_for
from freshspan.spans import Event

_INDEX = re.compile(r"\.([0-9]{1,18})(?=\.)")

#: Texts with their keys, by the index of the event that has them, or -1 for the span itself.
LongTexts = dict[int, list[tuple[str, str]]]


class Treatment(Struct, gc=False):
    """All that follows for a text from its key."""

    level: int
    rule: Rule
    min_bytes: int
    has_list: bool
    #: Whether it holds messages of the history, and whether it holds nothing else.
    has_messages: bool
    has_only_messages: bool
    #: The flat lists in which it belongs to an item other than the first.
    later_in: tuple[str, ...]


#: A level, a treatment, an event's index or -1, a key and a text.
Candidate = tuple[int, Treatment, int, str, bytes]


def long_texts(attributes: Mapping[str, Any], events: Sequence[Event], window: str) -> LongTexts:
    """Those that may be long enough to lose anything. Empty if there are none."""
    least = min_bytes(window)
    found = {-1: own} if (own := _long_texts(attributes, least)) else {}
    # A backend that sorts events by time would put others under these indices.
    if events and all(a.timestamp <= b.timestamp for a, b in pairwise(events)):
        for at, event in enumerate(events):
            if event.name != "exception" and (own := _long_texts(event.attributes, least)):
                found[at] = own
    return found


def _long_texts(attributes: Mapping[str, Any], least: int) -> list[tuple[str, str]]:
    # A character has at most four bytes.
    fewest = least // 4
    return [
        (key, value)
        for key, value in attributes.items()
        if isinstance(value, str) and len(value) >= fewest and (len(value) >= least or not value.isascii())
    ]


def candidates_of(
    long: LongTexts,
    attributes: Mapping[str, Any],
    events: Sequence[Event],
    setting: Setting,
    lists: Mapping[str, tuple[ListPlace, ...]],
    dense: tuple[str, ...],
) -> list[Candidate]:
    """The texts to cut. Those that others may rely on come first.

    `dense` holds the prefix of a flat list that is known to have no holes, if there is one.
    """
    found = []
    for at, pairs in long.items():
        event_is_viewed, sparse = None if at < 0 else events[at].name.startswith(texts.VIEWED_EVENTS), None
        for key, value in pairs:
            if not (treatment := _treatment(key, setting, event_is_viewed, lists.get(key, ()))):
                continue
            if treatment.later_in and treatment.later_in != dense:
                if sparse is None:
                    sparse = _sparse_lists(attributes if at < 0 else events[at].attributes)
                if not sparse.isdisjoint(treatment.later_in):
                    continue
            try:
                if len(text := value.encode()) >= treatment.min_bytes:
                    found.append((treatment.level, treatment, at, key, text))
            except UnicodeEncodeError:
                # The OTLP encoder drops such an attribute.
                continue
    found.sort(key=itemgetter(0), reverse=True)
    return found


@lru_cache(maxsize=4096)
def _treatment(
    key: str, setting: Setting, event_is_viewed: bool | None, lists: tuple[ListPlace, ...]
) -> Treatment | None:
    """`event_is_viewed` is None for an attribute of the span itself."""
    if not (ruled := rule_for(key, setting, bool(event_is_viewed), lists)):
        return None
    has_messages = bool(lists) or event_is_viewed is not None or key.startswith(texts.FLAT_HISTORIES)
    return Treatment(
        level=int(ruled[0]),
        rule=ruled[1],
        # Any other attribute must be longer to lose anything: people filter and group by short values.
        min_bytes=min_bytes(setting.window) if texts.CONTENT.search(key) else MIN_BYTES,
        has_list=bool(lists),
        has_messages=has_messages,
        has_only_messages=has_messages and not (lists and lists[0].path),
        later_in=tuple(prefix for prefix, index in _indices_in(key) if index),
    )


def _sparse_lists(attributes: Mapping[str, Any]) -> set[str]:
    """The flat lists whose indices have holes. Phoenix closes those, and so renames the attributes."""
    items = set(chain.from_iterable(map(_indices_in, attributes)))
    lengths = Counter([prefix for prefix, _ in items])
    return {prefix for prefix, index in items if index >= lengths[prefix]}


@lru_cache(maxsize=4096)
def _indices_in(key: str) -> tuple[tuple[str, int], ...]:
    return tuple((key[: match.start() + 1], int(match[1])) for match in _INDEX.finditer(key))

"""Which texts of a span the repeats step looks at, and under which rules."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from msgspec import Struct

from freshspan.conventions import texts
from freshspan.engine.repeats.policy import MIN_BYTES, RepeatPolicy
from freshspan.engine.repeats.pool import Level
from freshspan.engine.repeats.rules import Rule
from freshspan.engine.repeats.settings import (
    AttributeFacts,
    ListPlace,
    ListPlaces,
    Setting,
    form_of,
    level_of,
)
from freshspan.spans import ON_SPAN, Event

_INDEX = re.compile(r"\.([0-9]{1,18})(?=\.)")
_MAX_BYTES_PER_CHARACTER = 4
_SYSTEM_MESSAGE_EVENT = "gen_ai.system.message"

#: Texts with their keys, by the index of the event that has them, or `ON_SPAN`.
LongTexts = dict[int, list[tuple[str, str]]]


class Treatment(Struct, gc=False):
    """All that follows for a text from its key and its span."""

    level: Level
    rule: Rule
    min_bytes: int
    has_list: bool
    #: Whether it holds messages of the history, and whether it holds nothing else.
    has_messages: bool
    has_only_messages: bool
    #: The prefixes of the flat lists in which it belongs to an item other than the first.
    later_item_of: tuple[str, ...]


class Candidate(Struct, gc=False):
    event: int
    key: str
    text: bytes
    treatment: Treatment


def long_texts(attributes: Mapping[str, Any], events: Sequence[Event], policy: RepeatPolicy) -> LongTexts:
    """Those that may be long enough to lose anything. Empty if there are none."""
    found = {ON_SPAN: _long_texts(attributes, policy.min_bytes)}
    # A layout names an event by its index. A backend that sorts events by time must not change that.
    if all(earlier.timestamp <= later.timestamp for earlier, later in pairwise(events)):
        for at, event in enumerate(events):
            if event.name != "exception":
                found[at] = _long_texts(event.attributes, policy.min_bytes)
    return {at: pairs for at, pairs in found.items() if pairs}


def _long_texts(attributes: Mapping[str, Any], min_bytes: int) -> list[tuple[str, str]]:
    min_characters = min_bytes // _MAX_BYTES_PER_CHARACTER
    return [
        (key, value)
        for key, value in attributes.items()
        if isinstance(value, str) and len(value) >= (min_bytes if value.isascii() else min_characters)
    ]


def candidates_of(
    long: LongTexts,
    attributes: Mapping[str, Any],
    events: Sequence[Event],
    policy: RepeatPolicy,
    setting: Setting,
    lists: ListPlaces,
) -> list[Candidate]:
    """The texts to cut. Those that others may rely on come first."""
    found: list[Candidate] = []
    for at, pairs in long.items():
        event = None if at == ON_SPAN else events[at]
        event_name = event.name if event else None
        own = []
        for key, value in pairs:
            is_in_instructions = event_name == _SYSTEM_MESSAGE_EVENT or key.startswith(
                lists.flat_instructions
            )
            treatment = _treatment(
                key, event_name, lists.in_json.get(key, ()), is_in_instructions, policy, setting
            )
            if treatment and len(text := _utf8(value)) >= treatment.min_bytes:
                own.append(Candidate(at, key, text, treatment))
        found += _with_lasting_keys(own, event.attributes if event else attributes)
    found.sort(key=lambda candidate: -candidate.treatment.level)
    return found


def _utf8(value: str) -> bytes:
    try:
        return value.encode()
    except UnicodeEncodeError:
        # It has a lone surrogate, and the OTLP encoder drops such an attribute.
        return b""


@lru_cache(maxsize=4096)
def _treatment(
    key: str,
    event_name: str | None,
    lists: tuple[ListPlace, ...],
    is_in_instructions: bool,
    policy: RepeatPolicy,
    setting: Setting,
) -> Treatment | None:
    """Remembered, since the same keys come on span after span."""
    in_event = event_name is not None
    in_viewed_event = (event_name or "").startswith(texts.VIEWED_EVENTS)
    attribute = AttributeFacts(key, form_of(key, in_viewed_event), lists, is_in_instructions)
    rule = None if texts.UNTOUCHED.search(key) else policy.rule_for(attribute, setting)
    if rule is None:
        return None
    has_messages = bool(lists) or in_event or key.startswith(texts.FLAT_HISTORIES)
    is_request_around_list = bool(lists and lists[0].path)
    return Treatment(
        level=level_of(attribute, setting),
        rule=rule,
        min_bytes=policy.min_bytes if texts.CONTENT.search(key) else MIN_BYTES,
        has_list=bool(lists),
        has_messages=has_messages,
        has_only_messages=has_messages and not is_request_around_list,
        later_item_of=tuple(prefix for prefix, index in _indices_in(key) if index),
    )


def _with_lasting_keys(candidates: list[Candidate], attributes: Mapping[str, Any]) -> list[Candidate]:
    """Leave out those in flat lists whose indices have holes. Phoenix closes those, changing the keys."""
    if not any(candidate.treatment.later_item_of for candidate in candidates):
        return candidates
    items = set(chain.from_iterable(map(_indices_in, attributes)))
    lengths = Counter(prefix for prefix, _ in items)
    with_holes = {prefix for prefix, index in items if index >= lengths[prefix]}
    return [each for each in candidates if with_holes.isdisjoint(each.treatment.later_item_of)]


@lru_cache(maxsize=4096)
def _indices_in(key: str) -> tuple[tuple[str, int], ...]:
    """For `a.3.b.0.c`, these are ("a.", 3) and ("a.3.b.", 0)."""
    return tuple((key[: match.start() + 1], int(match[1])) for match in _INDEX.finditer(key))

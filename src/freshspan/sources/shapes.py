"""Backends change the shape of attribute values. These functions change it back."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from freshspan.layout import Layout, LayoutError, ListLayout, layout_of
from freshspan.layout.attributes import LAYOUT
from freshspan.layout.lists import in_event, structured
from freshspan.sources.fields import frozen
from freshspan.spans import Event, Span

_ITEM = re.compile(r"\.([0-9]{1,18})\.(.+)", re.DOTALL)
_INDEX = re.compile(r"(?<=\.)[0-9]+(?=\.)")
#: By their conventions, these attributes are arrays, and those are numbers or booleans.
_ARRAYS = re.compile(
    r"gen_ai\.(request\.stop_sequences|response\.finish_reasons)|tag\.tags|ai\.prompt\.tools"
)
_NUMBERS = re.compile(
    r"freshspan\.(call|omitted|missing)|(llm\.(token_count|cost|usage)|(gen_)?ai\.usage)\..+"
    r"|gen_ai\.request\.(temperature|top_[pk]|max_tokens|seed|stream|choice\.count|\w+_penalty)"
    r"|server\.port|.+\.document\.score"
)


def in_order(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Sorted by key, indices by value. A backend's order varies, and equal messages must look equal."""
    return {key: attributes[key] for key in sorted(attributes, key=_sortable)}


@lru_cache(maxsize=4096)
def _sortable(key: str) -> str:
    return _INDEX.sub(lambda index: index[0].zfill(9), key)


def sent_layout(attributes: Mapping[str, Any]) -> Layout:
    """What the span says that it was sent with. A damaged layout is for `restore` to report."""
    if LAYOUT in attributes:
        with suppress(LayoutError):
            return layout_of(attributes)
    return Layout(0, False, [])


def structured_attributes(lists: Iterable[ListLayout]) -> set[str]:
    """The attributes that were sent as a sequence or a mapping."""
    return {
        entry.attribute
        for entry in lists
        if entry.codec == structured.CODEC or (entry.codec == structured.SINGLE_CODEC and entry.path)
    }


def parse_again(attributes: dict[str, Any], names: Iterable[str]) -> None:
    """Turn these attributes, which a backend may have stored as JSON text, into values again."""
    for name in names:
        if isinstance(attributes.get(name), str):
            with suppress(ValueError):
                attributes[name] = frozen(json.loads(attributes[name]))


def with_types_again(span: Span, layout: Layout) -> Span:
    """For a backend that makes every value a string: put back those whose type is known."""
    attributes = dict(span.attributes)
    parse_again(attributes, _named_by(_NUMBERS, attributes, layout))
    return with_structures_again(span.with_content(attributes, span.events), layout)


def with_structures_again(span: Span, layout: Layout) -> Span:
    """For a backend that holds sequences and mappings as JSON text: put back those that are known."""
    attributes = dict(span.attributes)
    parse_again(attributes, _named_by(_ARRAYS, attributes, layout) | structured_attributes(layout.lists))
    in_events = [entry for entry in layout.lists if entry.codec == in_event.PREFIX + structured.CODEC]
    events = []
    for event in span.events:
        values = dict(event.attributes)
        parse_again(values, [entry.attribute for entry in in_events if entry.path == (event.name,)])
        events.append(Event(event.name, values, event.timestamp, event.dropped_attributes))
    return span.with_content(attributes, events)


def _named_by(pattern: re.Pattern[str], attributes: Mapping[str, Any], layout: Layout) -> set[str]:
    """The layout knows better than a convention: what it calls a text was sent as one."""
    names = {key for key in attributes if _matches(pattern, key)}
    return names.difference(text.attribute for text in layout.texts)


@lru_cache(maxsize=8192)
def _matches(pattern: re.Pattern[str], key: str) -> bool:
    return bool(pattern.fullmatch(key))


def flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A value as Phoenix returns it: mappings, and sequences of them, become dotted keys."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from flatten(f"{key}.{name}", inner)
    elif isinstance(value, list | tuple):
        if any(isinstance(item, Mapping) for item in value):
            yield from flatten(key, dict(enumerate(value)))
        else:
            yield key, json.loads(json.dumps(value))
    elif value is not None:
        yield key, value


def flatten_all(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(pair for key, value in attributes.items() for pair in flatten(key, value))


def take_under(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Remove the attributes named `PREFIX.REST`, and return them by `REST`."""
    dotted = f"{prefix}."
    return {key[len(dotted) :]: attributes.pop(key) for key in list(attributes) if key.startswith(dotted)}


def take_items(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Remove the attributes named `PREFIX.N.FIELD`, and return the fields of each item."""
    items: dict[int, dict[str, Any]] = {}
    for key in list(attributes):
        if key.startswith(prefix) and (match := _ITEM.fullmatch(key, len(prefix))):
            items.setdefault(int(match[1]), {})[match[2]] = attributes.pop(key)
    return [items[index] for index in sorted(items)]


def flat_list(prefix: str, items: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {f"{prefix}.{i}.{name}": value for i, item in enumerate(items) for name, value in item.items()}

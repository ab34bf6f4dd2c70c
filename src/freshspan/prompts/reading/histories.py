"""Find the history on a span, and read each distinct message of it once."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from msgspec import json
from xxhash import xxh3_64_intdigest

from freshspan.conventions import calls as keys
from freshspan.conventions import roles
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import CALL_LISTS, ListKind
from freshspan.layout import Address
from freshspan.layout.lists import SpanList, SplitSpan, events, find_lists, flat, in_event, reprs
from freshspan.layout.lists.conversations import conversations_in
from freshspan.layout.lists.python_values import from_repr
from freshspan.layout.outline import Outline
from freshspan.prompts.model import Media, Message, once_per_message
from freshspan.prompts.reading.messages import UNKNOWN, read_fields, read_message, without_none_texts
from freshspan.prompts.reading.usual import usual_list
from freshspan.prompts.values import first, items, parsed, size_of
from freshspan.spans import Span

#: The memory for messages that were read, and what one takes: per byte on the span, and besides.
_MAX_BYTES, _PER_BYTE, _PER_MESSAGE = 40_000_000, 3, 1200
#: For how many groups of spans the latest histories are remembered, and how many for each.
_MAX_GROUPS, _PER_GROUP = 256, 4
_HISTORIES = frozenset([ListKind.HISTORY])
#: Secret, so that nobody can write a message whose digest is that of someone else's.
_SEED = int.from_bytes(os.urandom(8), "big")

Lacks = Callable[[Address], bool]


class History(NamedTuple):
    #: Which form was read. None if the span has no list of messages.
    address: Address | None
    messages: list[Message]
    #: The object that holds the request's instructions and tools, without the messages.
    request: Any
    #: Why there are no messages, if some form could not be read.
    unreadable: str = ""


class Histories:
    def __init__(self) -> None:
        self._messages: dict[int, Message] = {}
        #: The digests of those that have no known role, or nothing in them.
        self._blank: set[int] = set()
        self._bytes = 0
        self._recent: OrderedDict[Hashable, list[dict[Address, Outline]]] = OrderedDict()

    def read(self, span: Span, group: Hashable, lacks: Lacks | None) -> History:
        """The request's own list unless most of it cannot be read, else the form with the most to read.

        Spans of one `group` probably begin alike. A form that `lacks` messages is the last choice.
        """
        if self._bytes > _MAX_BYTES:
            self._messages, self._blank, self._bytes = {}, set(), 0
        images = _flat_images(span.attributes)
        usual = None if lacks else self._in_usual_place(span.attributes)
        if usual and _has_media(usual.messages, images):
            return usual
        split = self._search(span, group)
        whole_forms = [form for form in split.histories if not (lacks and lacks(form.address))]
        if not (forms := whole_forms or split.histories):
            return _without_a_list(span, split)
        form, messages = self._best_of(forms, images)
        return History(form.address, messages, _request(split, form))

    def _best_of(self, forms: list[SpanList], images: int) -> tuple[SpanList, list[Message]]:
        """A form that lacks some of the flat form's `images` is passed over."""
        has_flat = any(form.address.codec == flat.CODEC for form in forms)
        tried: list[tuple[int, SpanList, list[Message]]] = []
        for form in sorted(forms, key=_merit, reverse=True):
            messages, blanks = self._each_once(form.address, form.outline.keys, partial(_item, form))
            is_flat = form.address.codec == flat.CODEC
            if has_flat and not is_flat and not _has_media(messages, images):
                continue
            is_mostly_readable = not tried and not is_flat and 2 * blanks < len(form)
            if not blanks or is_mostly_readable:
                return form, messages
            tried.append((blanks, form, messages))
        _, form, messages = min(tried, key=lambda each: each[0])
        return form, messages

    def _in_usual_place(self, attributes: Mapping[str, Any]) -> History | None:
        """What `_search` would choose on most spans, found without outlining every form in Python."""
        with suppress(ValueError, RecursionError):
            if listed := usual_list(attributes):
                texts = listed.items
                digests = [xxh3_64_intdigest(text, _SEED) for text in texts]
                messages, blanks = self._each_once(
                    listed.address, digests, lambda at: (json.decode(texts[at]), len(texts[at]))
                )
                if 2 * blanks < len(messages):
                    return History(listed.address, messages, listed.request)
        return None

    def _search(self, span: Span, group: Hashable) -> SplitSpan:
        """Every form of the history, parsed only from where it differs from the group's latest."""
        recent = self._recent.pop(group, [])

        def recall(address: Address) -> list[Outline]:
            return [each[address] for each in recent if address in each]

        split = find_lists(span.attributes, span.events, Kind.CALL, _HISTORIES, recall)
        text = span.attributes.get("input.value")
        if text and all(form.address.attribute != "input.value" for form in split.histories):
            with suppress(ValueError, RecursionError):
                split.histories += filter(len, reprs.read("input.value", text, keys.REPR_PATHS, recall))
        outlines = {form.address: form.outline for form in split.histories}
        self._recent[group] = [outlines, *recent[: _PER_GROUP - 1]]
        if len(self._recent) > _MAX_GROUPS:
            self._recent.popitem(last=False)
        return split

    def _each_once(
        self, address: Address, digests: Sequence[int], value_and_size: Callable[[int], tuple[Any, int]]
    ) -> tuple[list[Message], int]:
        """The messages of a list, and how many are blank."""
        read = read_fields if address.codec in (flat.CODEC, events.CODEC) else read_message
        messages = list(map(self._messages.get, digests))
        for at in [at for at, message in enumerate(messages) if message is None]:
            value, size = value_and_size(at)
            message = read(
                without_none_texts(value) if address.attribute in keys.NONE_AS_TEXT else value, size
            )
            messages[at] = self._messages[digests[at]] = message
            self._bytes += _PER_BYTE * size + _PER_MESSAGE
            if _is_blank(message):
                self._blank.add(digests[at])
        blanks = sum(digest in self._blank for digest in digests) if self._blank else 0
        return cast(list[Message], messages), blanks


def in_state(attributes: Mapping[str, Any]) -> list[Message]:
    """The history that a chain or an agent span carries as state, at most three levels down."""
    for key in keys.STATE:
        level = [parsed(attributes.get(key))]
        for _ in range(3):
            for value in level:
                listed = items(first(value, *keys.STATE_HISTORIES) or value)
                if listed and isinstance(listed[0], dict) and roles.role_of(listed[0]) != roles.OPAQUE:
                    return list(map(read_message, listed))
            level = [v for each in level for v in (each.values() if isinstance(each, dict) else items(each))]
    return []


def _without_a_list(span: Span, split: SplitSpan) -> History:
    """A conversation in a place that a layout cannot name, or else why there is none."""
    if not split.unreadable:
        for found in conversations_in(span.attributes, span.events):
            return History(None, [read_message(item, size_of(item)) for item in found.items], found.request)
    causes = (f"its {name} cannot be read, because {why}" for name, why in split.unreadable.items())
    return History(None, [], _listed_request(split), next(causes, ""))


def _request(split: SplitSpan, history: SpanList) -> Any:
    """The object of which the history is a member, or else the span's request. Neither has the messages."""
    codec, attribute, path = in_event.inside(history.address)
    if not path or (attribute in CALL_LISTS and attribute not in keys.REQUESTS):
        return _listed_request(split)
    body = split.body()
    history.keep(body, [])
    if history.address.codec.startswith(in_event.PREFIX):
        event = body.events[in_event.first_with(body.events, str(history.address.path[0]), attribute)]
        request = event.attributes[attribute]
    else:
        request = body.spliced()[attribute]
    request = from_repr(parsed(request))
    # The last steps lead from the request to its list, which may be the first of a batch.
    own_steps = 0 if codec == reprs.CODEC else 2 if path[-1] == 0 else 1
    for step in path[: max(len(path) - own_steps, 0)]:
        request = first(request, step) if isinstance(step, str) else next(iter(items(request)), None)
    return from_repr(request)


def _listed_request(split: SplitSpan) -> Any:
    """The request where the tables say that it is, without its messages."""
    body = split.body()
    for form in split.histories:
        if form.address.attribute in keys.REQUESTS and form.address.path:
            form.keep(body, [])
    return parsed(first(body.spliced(), *keys.REQUESTS))


def _flat_images(attributes: Mapping[str, Any]) -> int:
    """How many images the flat history has. An instrumentor may keep them out of the request's own form."""
    urls = (key for key in attributes if key.endswith(keys.FLAT_IMAGE))
    return sum(key.startswith(keys.FLAT_HISTORY) and attributes[key] != keys.REDACTED for key in urls)


def _has_media(messages: list[Message], at_least: int) -> bool:
    return not at_least or sum(map(_count_media, messages)) >= at_least


@once_per_message
def _count_media(message: Message) -> int:
    parts = [*message.parts, *(part for result in message.tool_results for part in result.parts)]
    return sum(isinstance(part, Media) and keys.REDACTED not in part.url[:100] for part in parts)


def _is_blank(message: Message) -> bool:
    if message.role == "tool" and not all(result.parts for result in message.tool_results):
        return True
    return message.role == UNKNOWN or not message.parts


def _merit(form: SpanList) -> tuple[bool, ...]:
    letters, (codec, _, path) = form.outline.roles, form.address
    return (
        2 * letters.count(roles.OPAQUE) < len(letters),
        path[-1:] != (keys.WITHOUT_QUESTION,),
        # A `repr` leaves out what cannot be written as text, such as an image.
        not isinstance(_item(form, 0)[0], str),
        codec != flat.CODEC,
    )


def _item(form: SpanList, position: int) -> tuple[Any, int]:
    """Its value and its size."""
    try:
        return form.value(position), form.outline.sizes[position]
    except ValueError:
        # A number of more digits than Python converts.
        return form.item(position), form.outline.sizes[position]

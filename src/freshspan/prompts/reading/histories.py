"""Find the history on a span, and read each distinct message of it once."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, cast

from msgspec import Raw, json
from xxhash import xxh3_64_intdigest

from freshspan.conventions import calls as keys
from freshspan.conventions import roles
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.layout import Address
from freshspan.layout.lists import SpanList, SplitSpan, events, find_lists, flat, json_text, reprs
from freshspan.layout.outline import Outline
from freshspan.prompts.model import Message
from freshspan.prompts.reading.messages import UNKNOWN, read_fields, read_message, without_none_texts
from freshspan.prompts.reading.reprs import from_repr
from freshspan.prompts.values import first, items, parsed
from freshspan.spans import Span

#: The memory for messages that were read, and what one takes: per byte on the span, and besides.
_MAX_BYTES, _PER_BYTE, _PER_MESSAGE = 40_000_000, 3, 1200
#: For how many groups of spans the latest histories are remembered, and how many for each.
_MAX_GROUPS, _PER_GROUP = 256, 4
_HISTORIES = frozenset([ListKind.HISTORY])
#: Secret, so that nobody can write a message whose digest is that of someone else's.
_SEED = int.from_bytes(os.urandom(8), "big")
_split = json.Decoder(list[Raw] | dict[str, Raw]).decode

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
        if not lacks:
            with suppress(ValueError, RecursionError):
                if history := self._in_usual_place(span.attributes):
                    return history
        split = self._search(span, group)
        forms = [form for form in split.histories if not (lacks and lacks(form.address))] or split.histories
        tried: list[tuple[int, SpanList, list[Message]]] = []
        for form in sorted(forms, key=_merit, reverse=True):
            messages, blanks = self._each_once(form.address, form.outline.keys, partial(_item, form))
            tried.append((blanks, form, messages))
            if not blanks or (
                len(tried) == 1 and form.address.codec != flat.CODEC and 2 * blanks < len(form)
            ):
                break
        if not tried:
            causes = (f"its {name} cannot be read, because {why}" for name, why in split.unreadable.items())
            return History(None, [], _request(split, None), next(causes, ""))
        _, form, messages = min(tried, key=lambda each: each[0])
        return History(form.address, messages, _request(split, form))

    def _in_usual_place(self, attributes: Mapping[str, Any]) -> History | None:
        """What `_search` would choose on most spans, found without outlining every form in Python."""
        attribute = next(filter(attributes.__contains__, keys.USUAL_HISTORIES), "")
        if not isinstance(text := attributes.get(attribute), str):
            return None
        request: Any
        texts, path = _split(text), cast(tuple[str | int, ...], ())
        if isinstance(texts, dict):
            if not (name := next(filter(texts.__contains__, keys.REQUEST_HISTORIES), None)):
                return None
            request = {key: json.decode(member) for key, member in texts.items() if key != name}
            texts, path = _split(texts[name]), (name,)
        else:
            request = None if attribute in keys.REQUESTS else parsed(first(attributes, *keys.REQUESTS))
        if isinstance(texts, list) and len(texts) == 1 and _opens(texts[0], "["):
            # LangChain sends a batch of one history.
            texts, path = _split(texts[0]), (*path, 0)
        if not isinstance(texts, list) or not texts or not _opens(texts[0], "{"):
            return None
        address = Address(json_text.CODEC, attribute, path)
        digests = list(map(xxh3_64_intdigest, texts, repeat(_SEED)))
        messages, blanks = self._each_once(
            address, digests, lambda at: (json.decode(texts[at]), len(texts[at]))
        )
        return History(address, messages, request) if 2 * blanks < len(messages) else None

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
        return cast(list[Message], messages), sum(
            map(self._blank.__contains__, digests)
        ) if self._blank else 0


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


def _request(split: SplitSpan, history: SpanList | None) -> Any:
    forms = [f for f in split.histories if f.address.attribute in keys.REQUESTS and f.address.path]
    attributes = split.attributes
    if forms:
        body = split.body()
        for form in forms:
            form.keep(body, [])
        attributes = body.spliced()
    if not history or history not in forms:
        return parsed(first(attributes, *keys.REQUESTS))
    codec, attribute, path = history.address
    request = parsed(attributes[attribute])
    for step in path if codec == reprs.CODEC else path[: -2 if path[-1] == 0 else -1]:
        request = first(request, step) if isinstance(step, str) else next(iter(items(request)), None)
    return from_repr(request)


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


def _opens(text: Raw, bracket: str) -> bool:
    return memoryview(text)[0] == ord(bracket)


def _item(form: SpanList, position: int) -> tuple[Any, int]:
    """Its value and its size."""
    try:
        return form.value(position), form.outline.sizes[position]
    except ValueError:
        # A number of more digits than Python converts.
        return form.item(position), form.outline.sizes[position]

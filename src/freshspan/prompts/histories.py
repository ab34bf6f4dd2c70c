"""Find the history on a span, and read each distinct message of it once."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from freshspan.conventions import calls as keys
from freshspan.conventions import roles
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.layout import Address
from freshspan.layout.lists import SpanList, SplitSpan, events, find_lists, flat, reprs
from freshspan.layout.outline import Outline
from freshspan.prompts.messages import UNKNOWN, read_fields, read_message, without_none_texts
from freshspan.prompts.model import Message
from freshspan.prompts.values import first, items, parsed
from freshspan.spans import Span

#: The memory for messages that were read, and what one takes: per byte on the span, and besides.
_MAX_BYTES, _PER_BYTE, _PER_MESSAGE = 64_000_000, 2, 1200
#: For how many groups of spans the latest histories are remembered, and how many for each.
_MAX_GROUPS, _PER_GROUP = 256, 4
_HISTORIES = frozenset([ListKind.HISTORY])


class Histories:
    """Give it the spans of a conversation in order, and it parses only what each one adds."""

    def __init__(self) -> None:
        self._messages: dict[int, Message] = {}
        self._blank: set[int] = set()
        self._bytes = 0
        self._recent: OrderedDict[Hashable, list[dict[Address, Outline]]] = OrderedDict()

    def find(self, span: Span, group: Hashable) -> SplitSpan:
        """Every form of the history. Spans of one `group` probably begin alike."""
        recent = self._recent.pop(group, [])

        def recall(address: Address) -> list[Outline]:
            return [each[address] for each in recent if address in each]

        reading = find_lists(span.attributes, span.events, Kind.CALL, _HISTORIES, recall)
        text = span.attributes.get("input.value")
        if text and all(form.address.attribute != "input.value" for form in reading.histories):
            with suppress(ValueError, RecursionError):
                reading.histories += filter(len, reprs.read("input.value", text, keys.REPR_PATHS, recall))
        outlines = {form.address: form.outline for form in reading.histories}
        self._recent[group] = [outlines, *recent[: _PER_GROUP - 1]]
        if len(self._recent) > _MAX_GROUPS:
            self._recent.popitem(last=False)
        return reading

    def read_best(self, forms: Sequence[SpanList]) -> tuple[SpanList | None, list[Message]]:
        """The request's own list unless most of it cannot be read, else the form with the most to read."""
        tried: list[tuple[int, SpanList, list[Message]]] = []
        for form in sorted(forms, key=_merit, reverse=True) if len(forms) > 1 else forms:
            messages = self.read(form)
            blanks = len(self._blank.intersection(form.outline.keys)) if self._blank else 0
            if not blanks or (not tried and form.address.codec != flat.CODEC and 2 * blanks < len(messages)):
                return form, messages
            tried.append((blanks, form, messages))
        return min(tried, key=lambda each: each[0])[1:] if tried else (None, [])

    def read(self, form: SpanList, stop: int | None = None) -> list[Message]:
        if self._bytes > _MAX_BYTES:
            self._messages, self._blank, self._bytes = {}, set(), 0
        read = read_fields if form.address.codec in (flat.CODEC, events.CODEC) else read_message
        outline, messages = form.outline, list(map(self._messages.get, form.outline.keys[:stop]))
        for at in [at for at, message in enumerate(messages) if message is None]:
            key, size, value = outline.keys[at], outline.sizes[at], _value(form, at)
            if form.address.attribute in keys.NONE_AS_TEXT:
                value = without_none_texts(value)
            messages[at] = self._messages[key] = message = read(value, size)
            self._bytes += _PER_BYTE * size + _PER_MESSAGE
            if message.role == UNKNOWN or not message.parts or not all(r.parts for r in message.tool_results):
                self._blank.add(key)
        return cast(list[Message], messages)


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


def _merit(form: SpanList) -> tuple[bool, ...]:
    letters, (codec, attribute, path) = form.outline.roles, form.address
    return (
        2 * letters.count(roles.OPAQUE) < len(letters),
        path[-1:] != (keys.WITHOUT_QUESTION,),
        attribute not in keys.RESPONSES,
        # A `repr` leaves out what cannot be written as text, such as an image.
        not isinstance(_value(form, 0), str),
        codec != flat.CODEC,
    )


def _value(form: SpanList, position: int) -> Any:
    try:
        return form.value(position)
    except ValueError:
        # A number of more digits than Python converts.
        return form.item(position)

"""Choose among the forms in which a span holds the same history."""

from collections.abc import Sequence
from typing import Any

from freshspan.conventions import roles
from freshspan.layout.lists import SpanList, events, flat
from freshspan.prompts.messages import UNKNOWN, read_fields, read_message
from freshspan.prompts.model import Message


def read_best(forms: Sequence[SpanList]) -> tuple[SpanList | None, list[Message]]:
    """The request's own list unless most of it cannot be read, else the form that has the most to read."""
    tried: list[tuple[int, SpanList, list[Message]]] = []
    for form in sorted(forms, key=_merit, reverse=True):
        messages = messages_of(form)
        blanks = sum(map(_is_blank, messages))
        if not blanks or (not tried and form.address.codec != flat.CODEC and 2 * blanks < len(messages)):
            return form, messages
        tried.append((blanks, form, messages))
    return min(tried, key=lambda each: each[0])[1:] if tried else (None, [])


def messages_of(history: SpanList, stop: int | None = None) -> list[Message]:
    read = read_fields if history.address.codec in (flat.CODEC, events.CODEC) else read_message
    return [read(_value(history, at), size) for at, size in enumerate(history.outline.sizes[:stop])]


def _merit(form: SpanList) -> tuple[bool, ...]:
    letters, (codec, attribute, path) = form.outline.roles, form.address
    return (
        2 * letters.count(roles.OPAQUE) < len(letters),
        # Cohere's `chat_history` lacks the latest question.
        path[-1:] != ("chat_history",),
        attribute != "output.value",
        # A `repr` leaves out what cannot be written as text, such as an image.
        not isinstance(_value(form, 0), str),
        codec != flat.CODEC,
    )


def _is_blank(message: Message) -> bool:
    return (
        message.role == UNKNOWN or not message.parts or not all(each.parts for each in message.tool_results)
    )


def _value(found: SpanList, position: int) -> Any:
    try:
        return found.value(position)
    except ValueError:
        # A number of more digits than Python converts.
        return found.item(position)

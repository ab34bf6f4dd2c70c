"""Read what a model call answered, and how many tokens it took."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from freshspan.conventions import calls as keys
from freshspan.conventions.flattening import under
from freshspan.conventions.roles import ASSISTANT, role_of, spelled_out
from freshspan.layout.lists.python_values import from_repr
from freshspan.prompts.model import Message, Tokens
from freshspan.prompts.reading.messages import read_message, with_parsed_content, without_none_texts
from freshspan.prompts.values import count_of, first, items, parsed, unquoted, word
from freshspan.spans import Event

_REPLY_NAME = re.compile(keys.REPLY_NAME, re.IGNORECASE)


def read_reply(attributes: Mapping[str, Any], events: Sequence[Event], response: Any) -> Message | None:
    """The reply as one message; of several choices, the first. `response` is the provider's, parsed."""
    for values in _forms(attributes, events, response):
        if parts := tuple([part for value in values for part in read_message(_from_assistant(value)).parts]):
            return Message("assistant", parts, value=values[0] if len(values) == 1 else values)
    return None


def read_tokens(attributes: Mapping[str, Any], events: Sequence[Event], response: Any) -> Tokens:
    usage = parsed(first(attributes, *keys.USAGE))
    if isinstance(usage, Mapping):
        return _in_usage(usage)
    tokens = Tokens(*[count_of(first(attributes, *names)) for names in keys.TOKENS])
    if tokens != Tokens():
        return tokens
    # No convention's attributes have them. The provider's own names may stand in one of these places.
    places = [first(response, "usage"), attributes, *(event.attributes for event in events)]
    found = (Tokens(*[count_of(first(place, *names)) for names in keys.PROVIDER_TOKENS]) for place in places)
    return next((each for each in found if each != Tokens()), tokens)


def _in_usage(usage: Mapping[str, Any]) -> Tokens:
    counts = dict(usage)
    if isinstance(details := first(usage, *keys.USAGE_DETAILS), Mapping):
        counts |= details
    for name in usage.keys() & keys.USAGE_REMAINDERS:
        counts[name] = sum(count_of(n) or 0 for key, n in usage.items() if key.partition("_")[0] == name)
    return Tokens(*[count_of(first(counts, *names)) for names in keys.USAGE_MEMBERS])


def _forms(attributes: Mapping[str, Any], events: Sequence[Event], response: Any) -> Iterator[list[Any]]:
    """Each place where the reply may be, the most exact first. A reply may be several messages."""
    if response:
        yield _in_response(response)
    if output := items(parsed(attributes.get(keys.OUTPUT_MESSAGES)))[:1]:
        # LiteLLM leaves the tool calls out of this message, and lists each as if it were an alternative.
        has_calls = keys.FIRST_FLAT_CALL in attributes and not read_message(output[0]).tool_calls
        yield output + items(under(attributes, keys.FLAT_CHOICES)) if has_calls else output
    if pieces := _in_pieces(attributes):
        yield [pieces]
    yield items(under(attributes, keys.FLAT_REPLY))
    yield [with_parsed_content(each) for each in items(under(attributes, keys.FLAT_CHOICES))[:1]]
    yield [_in_event(event) for event in events if event.name == keys.CHOICE_EVENT][:1]
    text, media_type = first(attributes, *keys.RESPONSES), attributes.get("output.mime_type")
    is_plain = media_type == "text/plain" or (media_type is None and response is text)
    if is_plain and isinstance(text, str) and text != keys.REDACTED:
        yield [{"content": text if "output.value" in attributes else unquoted(text)}]
    if attributes.keys().isdisjoint(keys.RESPONSES):
        yield from _under_other_names(attributes, events)


def _under_other_names(attributes: Mapping[str, Any], events: Sequence[Event]) -> Iterator[list[Any]]:
    """For spans that follow no convention: attributes such as `reply` or `app.response`, also in events."""
    for place in (attributes, *(event.attributes for event in events)):
        for key, text in place.items():
            if not (isinstance(text, str) and text != keys.REDACTED and _REPLY_NAME.search(key)):
                continue
            value = spelled_out(from_repr(parsed(text)))
            if isinstance(value, str):
                yield [{"content": text}]
            else:
                # A list may be the whole conversation, which then ends in the reply.
                listed = items(first(value, "messages", "replies") or value)
                yield _in_response(value) or _in_response(listed[-1:])


def _from_assistant(value: Any) -> Any:
    bare = first(value, "role", "type", "message", "kwargs") is None and isinstance(value, Mapping)
    return {**value, "role": "assistant"} if bare else value


def _in_response(response: Any) -> list[Any]:
    """The reply's messages in a provider's or a framework's response."""
    if isinstance(response, str):
        # DSPy's response is a `repr`.
        return [{"content": first(from_repr(unquoted(response)), "text")}]
    if choices := items(first(response, "choices")):
        return [_message_or_text(choices[0])]
    if candidates := items(first(response, "candidates")):
        return items(first(candidates[0], "content"))
    if generations := items(first(response, "generations")):
        # LangChain answers a batch, with a list of alternatives for each prompt.
        return [_message_or_text(each) for each in items(generations[0])[:1]]
    if first(response, "object") in ("response", "response.compaction"):
        return _output_items(response)
    return _bare_reply(response)


def _message_or_text(alternative: Any) -> Any:
    return first(alternative, "message") or {"content": first(alternative, "text")}


def _output_items(response: Mapping[str, Any]) -> list[Any]:
    """For the Responses API. The other items of a compaction are the user's messages, handed back."""
    output = items(response.get("output"))
    if response["object"] == "response":
        return output
    return [item for item in output if first(item, "type") == "compaction"]


def _bare_reply(response: Any) -> list[Any]:
    """Genkit has it as `message`, and ADK as `content`. Others record the message or its items alone."""
    if role_of(message := first(response, "message")) == ASSISTANT:
        return [message]
    content = first(response, "content")
    listed = items(content if first(content, "parts") else response)
    return listed if all(read_message(each).role == "assistant" for each in listed) else []


def _in_pieces(attributes: Mapping[str, Any]) -> Any:
    text = attributes.get(keys.REPLY_TEXT_OR_MESSAGE)
    listed = items(parsed(text))
    while len(listed) == 1 and isinstance(listed[0], list):
        listed = listed[0]
    if listed and first(listed[0], "role") == "assistant":
        return without_none_texts(listed[0])
    if all(isinstance(each, str) or first(each, "type") == "text" for each in listed):
        text = listed
    text, calls = text or first(attributes, *keys.REPLY_TEXT), first(attributes, *keys.REPLY_CALLS)
    reasoning = word(attributes, *keys.REPLY_REASONING)
    return (text or calls) and {"content": text, "tool_calls": calls, "reasoning": reasoning}


def _in_event(event: Event) -> Any:
    fields = parsed(first(event.attributes, keys.EVENT_BODY)) or event.attributes
    message = first(fields, "message")
    if isinstance(parsed(message), Mapping) and first(parsed(message), "role", "content", "tool_calls"):
        return parsed(message)
    return with_parsed_content(fields if message is None else {"content": message})

"""Read what a model call answered."""

from collections.abc import Mapping, Sequence
from typing import Any

from freshspan.prompts.messages import read_message, with_parsed_content
from freshspan.prompts.model import Message
from freshspan.prompts.reprs import from_repr
from freshspan.prompts.values import first, items, parsed, under
from freshspan.spans import Event

#: What OpenInference writes in place of content that it was told to hide.
REDACTED = "__REDACTED__"


def read_reply(attributes: Mapping[str, Any], events: Sequence[Event], response: Any) -> Message | None:
    """The reply as one message; of several choices, the first. `response` is the parsed `output.value`."""
    forms = (
        _in_response(response),
        items(parsed(attributes.get("gen_ai.output.messages")))[:1],
        items(under(attributes, "llm.output_messages")),
        [with_parsed_content(each) for each in items(under(attributes, "gen_ai.completion"))[:1]],
        [_in_event(event) for event in events if event.name == "gen_ai.choice"][:1],
        _as_plain_text(attributes, response),
    )
    for values in forms:
        messages = [read_message(_from_assistant(value)) for value in values]
        if parts := tuple(part for message in messages for part in message.parts):
            return Message("assistant", parts, value=values[0] if len(values) == 1 else values)
    return None


def _as_plain_text(attributes: Mapping[str, Any], response: Any) -> list[Any]:
    text, media_type = attributes.get("output.value"), attributes.get("output.mime_type")
    is_plain = media_type == "text/plain" or (media_type is None and response is text)
    return [{"content": text}] if is_plain and isinstance(text, str) and text != REDACTED else []


def _from_assistant(value: Any) -> Any:
    bare = isinstance(value, Mapping) and first(value, "role", "type", "message", "kwargs") is None
    return {**value, "role": "assistant"} if bare else value


def _in_response(response: Any) -> list[Any]:
    """The reply in a provider's own response."""
    if isinstance(response, str) and response.startswith('"'):
        # DSPy's response is a `repr`, as a JSON string.
        text = first(from_repr(next(iter(parsed(f"[{response}]")), None)), "text")
        return [{"content": text}] if text else []
    if choices := items(first(response, "choices")):
        return items(first(choices[0], "message")) or [{"content": first(choices[0], "text")}]
    if candidates := items(first(response, "candidates")):
        return items(first(candidates[0], "content"))
    if generations := items(first(response, "generations")):
        return [
            first(each, "message") or {"content": first(each, "text")} for each in items(generations[0])[:1]
        ]
    if first(response, "object") == "response":
        return items(response.get("output"))
    if first(response, "object") == "response.compaction":
        # Its other items are the user's messages, handed back.
        return [item for item in items(response.get("output")) if first(item, "type") == "compaction"]
    return [response] if first(response, "role") in ("assistant", "model") else []


def _in_event(event: Event) -> Any:
    fields = parsed(first(event.attributes, "gen_ai.event.content")) or event.attributes
    message = first(fields, "message")
    if isinstance(parsed(message), Mapping) and first(parsed(message), "role", "content", "tool_calls"):
        return parsed(message)
    return with_parsed_content(fields if message is None else {"content": message})

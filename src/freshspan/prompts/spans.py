"""Read a model call's span, wherever its instrumentor put each piece."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions import lists as tables
from freshspan.conventions import roles
from freshspan.conventions.kinds import Kind, kind_of
from freshspan.layout import Address
from freshspan.layout.lists import SpanList, find_lists, flat, reprs
from freshspan.prompts.forms import messages_of, read_best
from freshspan.prompts.messages import read_instructions, read_tools
from freshspan.prompts.model import Message, Prompt, Text, Tokens, Tool, leading_instructions
from freshspan.prompts.replies import REDACTED, read_reply
from freshspan.prompts.reprs import from_repr
from freshspan.prompts.values import as_text, count_of, first, items, parsed, under, word
from freshspan.sdk.spans import view
from freshspan.spans import Span

_MODEL = ("gen_ai.request.model", "llm.request.model_name", "llm.model_name", "gen_ai.response.model")
_TOKENS = (
    ("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    ("llm.token_count.completion", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    (
        "llm.token_count.prompt_details.cache_read",
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
    ),
    (
        "llm.token_count.prompt_details.cache_write",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
    ),
)
_TOOLS = ("tools", "functions")
_INSTRUCTIONS = ("instructions", "system", "system_instruction", "systemInstruction", "system_prompt")
_REQUESTS = ("input.value", "gcp.vertex.agent.llm_request", "gen_ai.prompt")


def is_model_call(span: Span | ReadableSpan) -> bool:
    return kind_of(view(span).attributes) is Kind.CALL


def read_prompt(
    span: Span | ReadableSpan, lacks: Callable[[Address], bool] = lambda address: False
) -> Prompt:
    """Read the prompt and the reply that are on a span. Restore a bounded span first.

    The request's own messages are preferred to the flat ones, which an instrumentor derives from them.
    A form of the history for which `lacks` is true is read only if there is no other.
    """
    span = view(span)
    span_events = span.events
    kind = Kind.CALL if is_model_call(span) else Kind.OTHER
    reading = find_lists(span.attributes, span_events, kind)
    details = (event.attributes or {} for event in span_events if event.name == tables.DETAILS_EVENT)
    attributes = {key: value for each in (*details, reading.attributes) for key, value in each.items()}
    whole = [form for form in reading.histories if not lacks(form.address)]
    history, messages = read_best(whole or reading.histories)
    request = _request(attributes, history)
    settings = parsed(attributes.get("llm.invocation_parameters"))
    response = parsed(attributes.get("output.value"))

    if not history and kind is Kind.CALL:
        messages = _lone_prompt(attributes, request)
    causes = (f"its {name} cannot be read, because {cause}" for name, cause in reading.unreadable.items())
    instructions: Sequence[Message] = ()
    if not (
        history and history.address.codec == flat.CODEC and history.outline.roles[0] == roles.INSTRUCTION
    ):
        instructions = _instructions(attributes, request, reading.histories, messages)
    return Prompt(
        messages=tuple(messages),
        instructions=tuple(instructions),
        tools=tuple(_tools(reading.lists, attributes, request, settings)),
        reply=read_reply(attributes, span_events, response),
        model=word(attributes, *_MODEL) or word(request, "model"),
        tokens=Tokens(*(count_of(first(attributes, *keys)) for keys in _TOKENS)),
        parameters=_parameters(attributes, settings),
        address=history.address if history else None,
        response_id=word(attributes, "gen_ai.response.id") or word(response, "id", "response_id"),
        previous_response_id=word(request, "previous_response_id") or word(settings, "previous_response_id"),
        unreadable="" if messages else next(causes, ""),
    )


def _request(attributes: Mapping[str, Any], history: SpanList | None) -> Any:
    """The object that holds the request's history, instructions and tools."""
    if not history or history.address.codec == flat.CODEC or history.address.attribute not in _REQUESTS:
        return parsed(first(attributes, *_REQUESTS))
    request, path = parsed(attributes[history.address.attribute]), history.address.path
    if history.address.codec == reprs.CODEC:
        return from_repr(reduce(lambda outer, name: first(outer, str(name)), path, request))
    for step in path[: -2 if path[-1:] == (0,) else -1]:
        request = first(request, step) if isinstance(step, str) else next(iter(items(request)), None)
    return request


def _lone_prompt(attributes: Mapping[str, Any], request: Any) -> list[Message]:
    """The prompt of a call that takes a text and no messages."""
    prompts = items(attributes.get("llm.prompts")) or [
        first(first(each, "prompt"), "text") for each in items(under(attributes, "llm.prompts"))
    ]
    text = prompts[0] if prompts else first(request, "prompt", "input", "contents") or request
    # Text that opens like JSON is a request that a length limit has cut.
    if not isinstance(text, str) or text in ("", REDACTED) or (text is request and text[0] in "{["):
        return []
    return [Message("user", (Text(text),), value=text, size=_size(text))]


def _instructions(
    attributes: Mapping[str, Any], request: Any, forms: Sequence[SpanList], messages: Sequence[Message]
) -> list[Message]:
    opening = leading_instructions(messages)
    held = (
        parsed(attributes.get("gen_ai.system_instructions"))
        or first(request, *_INSTRUCTIONS)
        or first(first(request, "config"), *_INSTRUCTIONS)
    )
    if held:
        found = [read_instructions(held, _size(held))]
    else:
        # The Agents SDK records its instructions in the flat list only.
        leading = (
            messages_of(form, len(form) - len(form.outline.roles.lstrip(roles.INSTRUCTION)))
            for form in forms
            if form.address.codec == flat.CODEC
        )
        found = next(leading, [])
        found = found[: max(len(found) - len(opening), 0)]
    return [each for each in found if each.parts and each.text not in [known.text for known in opening]]


def _tools(
    lists: Sequence[SpanList], attributes: Mapping[str, Any], request: Any, settings: Any
) -> list[Tool]:
    entries = (
        items(first(request, *_TOOLS))
        or items(parsed(attributes.get("gen_ai.tool.definitions")))
        or [
            found.value(position)
            for found in lists
            if found.address.codec == flat.CODEC and found.kind is tables.ListKind.SHOWN
            for position in range(len(found))
        ]
        or items(first(settings, *_TOOLS))
        or items(first(first(request, "config", "toolConfig"), *_TOOLS))
    )
    return [tool for entry in entries for tool in read_tools(entry, _size(entry))]


def _parameters(attributes: Mapping[str, Any], settings: Any) -> dict[str, Any]:
    found = settings if isinstance(settings, Mapping) else under(attributes, "gen_ai.request")
    held_elsewhere = ("model", "messages", *_TOOLS, *_INSTRUCTIONS)
    return {k: v for k, v in found.items() if k not in held_elsewhere} if isinstance(found, Mapping) else {}


def _size(value: Any) -> int:
    return len(as_text(value).encode(errors="replace"))

"""Read a model call's span, wherever its instrumentor put each piece."""

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions import calls as keys
from freshspan.conventions import roles
from freshspan.conventions.flattening import under
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import DETAILS_EVENT
from freshspan.layout import Address
from freshspan.layout.attributes import OMITTED
from freshspan.layout.lists import flat
from freshspan.layout.recognising import kind_of_span
from freshspan.prompts.model import Message, Prompt, Text, Tool, leading_instructions
from freshspan.prompts.reading.histories import Histories, Lacks, in_state
from freshspan.prompts.reading.messages import read_fields, read_instructions, read_tools
from freshspan.prompts.reading.replies import read_reply, read_tokens
from freshspan.prompts.values import count_of, first, items, parsed, size_of, unquoted, word
from freshspan.sdk.spans import view
from freshspan.spans import Span

#: Each takes a pass over the attributes.
_MAX_FLAT_INSTRUCTIONS = 16


def is_model_call(span: ReadableSpan | Span) -> bool:
    return kind_of_span(view(span)) is Kind.CALL


def read_prompt(span: ReadableSpan | Span) -> Prompt:
    """Read the prompt and the reply that are on a span. Restore a bounded span first.

    The request's own messages are preferred to the flat ones, which an instrumentor derives from them.
    """
    return PromptReader().read(view(span))


def may_add_to_held(span: Span) -> bool:
    """A quick look at a span, which may be bounded: whether the history before its own may be elsewhere."""
    if is_model_call(span) and _begins_with_tool(span):
        return True
    texts = [str(span.attributes.get(key, "")) for key in (*keys.REQUESTS, *keys.SETTINGS)]
    return any(keys.PREVIOUS_RESPONSE in text or f'"{keys.CONVERSATION}"' in text for text in texts)


def _begins_with_tool(span: Span) -> bool:
    """A history that bounding has cut may begin so too, and is not meant."""
    if count_of(span.attributes.get(OMITTED)):
        return False
    spoken = [message for message in read_prompt(span).messages if not message.is_instruction]
    return bool(spoken) and (spoken[0].role == "tool" or bool(spoken[0].tool_calls))


class PromptReader:
    """Reads many spans. A message or a list of tools that it has read lately is not read again."""

    def __init__(self) -> None:
        self._histories = Histories()
        self._recent_tools: deque[tuple[list[Any], tuple[Tool, ...]]] = deque(maxlen=16)

    def read(self, span: Span, group: Hashable = None, lacks: Lacks | None = None) -> Prompt:
        """`group` and `lacks` are for `Histories.read`."""
        address, messages, request, unreadable = self._histories.read(span, group, lacks)
        attributes = span.attributes
        for event in span.events:
            if event.name == DETAILS_EVENT:
                attributes = {**event.attributes, **attributes}
        if not address:
            if kind_of_span(span) is Kind.CALL:
                messages = messages or _lone_prompt(attributes, request)
            else:
                messages = in_state(attributes) or messages
        settings = parsed(first(attributes, *keys.SETTINGS))
        response = parsed(first(attributes, *keys.RESPONSES))
        tools = _take_tools(messages, address) or _tool_entries(attributes, request, settings)
        conversation = first(request, keys.CONVERSATION) or first(settings, keys.CONVERSATION)
        continued = first(request, keys.PREVIOUS_RESPONSE) or first(settings, keys.PREVIOUS_RESPONSE)
        return Prompt(
            messages=tuple(messages),
            instructions=_instructions(attributes, request, address, messages),
            tools=self._tools(tools) if tools else (),
            reply=read_reply(attributes, span.events, response),
            model=_model(attributes, request),
            tokens=read_tokens(attributes, span.events, response),
            parameters=_parameters(attributes, settings),
            address=address,
            response_id=word(attributes, *keys.RESPONSE_IDS) or word(response, "id", "response_id"),
            previous_response_id=_id_of(continued),
            conversation_id=_id_of(conversation),
            unreadable="" if messages else unreadable,
        )

    def _tools(self, entries: list[Any]) -> tuple[Tool, ...]:
        for known, tools in self._recent_tools:
            if known == entries:
                return tools
        self._recent_tools.appendleft((entries, tuple(t for entry in entries for t in read_tools(entry))))
        return self._recent_tools[0][1]


def _model(attributes: Mapping[str, Any], request: Any) -> str:
    listed = unquoted(word(attributes, *keys.MODEL))
    return listed or word(request, "model") or word(attributes, *keys.OTHER_MODELS)


def _id_of(value: Any) -> str:
    return value if isinstance(value, str) else word(value, "id") if value else ""


def _instructions(
    attributes: Mapping[str, Any], request: Any, address: Address | None, messages: Sequence[Message]
) -> tuple[Message, ...]:
    """Those that the history does not begin with."""
    opening = leading_instructions(messages)
    if opening and address and address.codec == flat.CODEC:
        return ()
    content = parsed(attributes.get(keys.INSTRUCTIONS)) or _member(request, keys.REQUEST_INSTRUCTIONS)
    found = [read_instructions(content)] if content else []
    while not content and len(found) < _MAX_FLAT_INSTRUCTIONS:
        # The flat history has one more of them for each that the request lacks.
        surplus = keys.FLAT_MESSAGE.format(len(found) + len(opening)) + keys.FLAT_ROLE
        if roles.named_role(attributes.get(surplus)) != roles.INSTRUCTION:
            break
        prefix = keys.FLAT_MESSAGE.format(len(found))
        fields = {key.removeprefix(prefix): attributes[key] for key in attributes if key.startswith(prefix)}
        found.append(read_fields(fields, size_of(fields)))
    return tuple([each for each in found if each.parts and all(each.text != m.text for m in opening)])


def _member(request: Any, names: Sequence[str]) -> Any:
    return request and (first(request, *names) or first(first(request, *keys.REQUEST_SECTIONS), *names))


def _lone_prompt(attributes: Mapping[str, Any], request: Any) -> list[Message]:
    """The prompt of a call that takes a text and no messages."""
    prompts = items(attributes.get(keys.PROMPTS)) or [
        first(first(each, "prompt"), "text") for each in items(under(attributes, keys.PROMPTS))
    ]
    text = prompts[0] if prompts else first(request, *keys.REQUEST_TEXTS) or request
    # Text that opens like JSON is a request that a length limit has cut.
    if not isinstance(text, str) or text in ("", keys.REDACTED) or (text is request and text[0] in "{["):
        return []
    return [Message("user", (Text(text),), value=text, size=size_of(text))]


def _take_tools(messages: list[Message], address: Address | None) -> list[Any]:
    """Remove the tools' definitions that pose as results at the end of a history."""
    entries: list[Any] = []
    while address and address.attribute == keys.TOOLS_IN_HISTORY and len(messages) > 1:
        value = messages[-1].value
        if first(value, "role") != "tool" or len(value) != 2 or not isinstance(value.get("content"), dict):
            break
        entries.append(messages.pop().value["content"])
    return entries[::-1]


def _tool_entries(attributes: Mapping[str, Any], request: Any, settings: Any) -> list[Any]:
    return items(
        first(request, *keys.REQUEST_TOOLS)
        or parsed(first(attributes, *keys.TOOLS))
        or (not attributes.keys().isdisjoint(keys.FIRST_FLAT_TOOLS) and _flat_tools(attributes))
        or first(settings, *keys.REQUEST_TOOLS)
        or _member(request, keys.REQUEST_TOOLS)
        or None
    )


def _flat_tools(attributes: Mapping[str, Any]) -> Any:
    return next(filter(None, (under(attributes, prefix) for prefix in keys.FLAT_TOOLS)), None)


def _parameters(attributes: Mapping[str, Any], settings: Any) -> dict[str, Any]:
    found = settings if isinstance(settings, dict) else under(attributes, keys.FLAT_SETTINGS)
    return {k: v for k, v in found.items() if k not in keys.NO_SETTINGS} if isinstance(found, dict) else {}

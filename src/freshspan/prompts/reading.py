"""Read a model call's span, wherever its instrumentor put each piece."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions import calls as keys
from freshspan.conventions import roles
from freshspan.conventions.flattening import under
from freshspan.conventions.kinds import Kind, kind_of
from freshspan.conventions.lists import DETAILS_EVENT
from freshspan.layout import Address
from freshspan.layout.lists import SpanList, SplitSpan, flat, reprs
from freshspan.prompts.histories import Histories, in_state
from freshspan.prompts.messages import read_instructions, read_tools
from freshspan.prompts.model import Message, Prompt, Text, Tool, leading_instructions
from freshspan.prompts.replies import read_reply, read_tokens
from freshspan.prompts.reprs import from_repr
from freshspan.prompts.values import first, items, parsed, size_of, unquoted, word
from freshspan.sdk.spans import view
from freshspan.spans import Span


def is_model_call(span: ReadableSpan | Span) -> bool:
    return kind_of(view(span).attributes) is Kind.CALL


def read_prompt(span: ReadableSpan | Span) -> Prompt:
    """Read the prompt and the reply that are on a span. Restore a bounded span first.

    The request's own messages are preferred to the flat ones, which an instrumentor derives from them.
    """
    return PromptReader().read(view(span))


class PromptReader:
    """Reads many spans. A message or a list of tools that it has read lately is not read again."""

    def __init__(self) -> None:
        self._histories = Histories()
        self._recent_tools: deque[tuple[list[Any], tuple[Tool, ...]]] = deque(maxlen=16)

    def read(
        self, span: Span, group: Hashable = None, lacks: Callable[[Address], bool] | None = None
    ) -> Prompt:
        """A form of the history for which `lacks` is true is read only if there is no other."""
        reading = self._histories.find(span, group)
        attributes = reading.attributes
        for event in span.events:
            if event.name == DETAILS_EVENT:
                attributes = {**event.attributes, **attributes}
        whole = [form for form in reading.histories if not (lacks and lacks(form.address))]
        history, messages = self._histories.read_best(whole or reading.histories)
        request = _request(reading, history)
        if not history:
            is_call = kind_of(span.attributes) is Kind.CALL
            messages = _lone_prompt(attributes, request) if is_call else in_state(attributes)
        settings = parsed(first(attributes, *keys.SETTINGS))
        response = parsed(first(attributes, *keys.RESPONSES))
        tools = _take_tools(messages, history) or _tool_entries(attributes, request, settings)
        conversation = first(request, "conversation") or first(settings, "conversation")
        causes = (f"its {name} cannot be read, because {why}" for name, why in reading.unreadable.items())
        return Prompt(
            messages=tuple(messages),
            instructions=self._instructions(attributes, request, reading.histories, history, messages),
            tools=self._tools(tools) if tools else (),
            reply=read_reply(attributes, span.events, response),
            model=unquoted(word(attributes, *keys.MODEL)) or word(request, "model"),
            tokens=read_tokens(attributes),
            parameters=_parameters(attributes, settings),
            address=history.address if history else None,
            response_id=word(attributes, *keys.RESPONSE_IDS) or word(response, "id", "response_id"),
            previous_response_id=word(request, "previous_response_id")
            or word(settings, "previous_response_id"),
            conversation_id=conversation if isinstance(conversation, str) else word(conversation, "id"),
            unreadable="" if messages else next(causes, ""),
        )

    def _instructions(
        self,
        attributes: Mapping[str, Any],
        request: Any,
        forms: Sequence[SpanList],
        history: SpanList | None,
        messages: Sequence[Message],
    ) -> tuple[Message, ...]:
        """Those that the history does not begin with."""
        if history and history.address.codec == flat.CODEC and messages[0].is_instruction:
            return ()
        opening = [each.text for each in leading_instructions(messages)]
        found = []
        if content := parsed(attributes.get(keys.INSTRUCTIONS)) or _member(
            request, keys.REQUEST_INSTRUCTIONS
        ):
            found = [read_instructions(content)]
        elif forms and forms[0].address.codec == flat.CODEC:
            # The Agents SDK records its instructions in the flat list only.
            count = len(forms[0]) - len(forms[0].outline.roles.lstrip(roles.INSTRUCTION))
            found = self._histories.read(forms[0], max(count - len(opening), 0))
        return tuple([each for each in found if each.parts and each.text not in opening])

    def _tools(self, entries: list[Any]) -> tuple[Tool, ...]:
        for known, tools in self._recent_tools:
            if known == entries:
                return tools
        self._recent_tools.appendleft((entries, tuple(t for entry in entries for t in read_tools(entry))))
        return self._recent_tools[0][1]


def _request(reading: SplitSpan, history: SpanList | None) -> Any:
    """The object that holds the request's instructions and tools. Its history is left out, unparsed."""
    forms = [f for f in reading.histories if f.address.attribute in keys.REQUESTS and f.address.path]
    attributes = reading.attributes
    if forms:
        body = reading.body()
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


def _take_tools(messages: list[Message], history: SpanList | None) -> list[Any]:
    """Remove the tools' definitions that pose as results at the end of a history."""
    entries: list[Any] = []
    while history and history.address.attribute == keys.TOOLS_IN_HISTORY and len(messages) > 1:
        value = messages[-1].value
        if first(value, "role") != "tool" or len(value) != 2 or not isinstance(value.get("content"), dict):
            break
        entries.append(messages.pop().value["content"])
    return entries[::-1]


def _tool_entries(attributes: Mapping[str, Any], request: Any, settings: Any) -> list[Any]:
    return items(
        first(request, *keys.REQUEST_TOOLS)
        or parsed(first(attributes, *keys.TOOLS))
        or next(filter(None, (under(attributes, prefix) for prefix in keys.FLAT_TOOLS)), None)
        or first(settings, *keys.REQUEST_TOOLS)
        or _member(request, keys.REQUEST_TOOLS)
        or None
    )


def _parameters(attributes: Mapping[str, Any], settings: Any) -> dict[str, Any]:
    found = settings if isinstance(settings, dict) else under(attributes, keys.FLAT_SETTINGS)
    return {k: v for k, v in found.items() if k not in keys.NO_SETTINGS} if isinstance(found, dict) else {}

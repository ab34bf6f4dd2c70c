"""Write a call in OpenAI's chat shape, which eval and fine-tuning tools read."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from freshspan.prompts.calls import Call
from freshspan.prompts.dialogue import dialogue
from freshspan.prompts.model import Media, Message, Other, Part, Reasoning, Text, Tool, ToolCall, ToolResult
from freshspan.prompts.tree import Place
from freshspan.prompts.values import present, timestamp

_SCHEMA_DEPTH = 100
_KEYWORDS = {
    "any_of": "anyOf",
    **{f"{end}_{what}": f"{end}{what.title()}" for end in ("min", "max") for what in ("items", "length")},
}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


def chat_record(call: Call, place: Place, *, reply_apart: bool = False) -> dict[str, Any]:
    """One line of `--format messages`; docs/restoring.md describes it."""
    prompt, span, writer = call.prompt, call.restored.span, _Writer()
    messages = writer.messages(dialogue(prompt))
    length = len(messages)
    replies = writer.messages([prompt.reply]) if prompt.reply else []
    writer.left_out.update(f"tool {tool.name}" for tool in prompt.tools if tool.parameters is None)
    metadata = present(
        span_id=call.span_id,
        trace_id=f"{span.trace_id:032x}",
        session_id=place.scope.session,
        user_id=place.scope.user,
        agent=place.agent_name,
        start_time=timestamp(span.start_time),
        model=prompt.model or None,
        prompt_messages=length,
        prompt_tokens=prompt.tokens.prompt,
        completion_tokens=prompt.tokens.completion,
        error=call.error,
        left_out=dict(writer.left_out) or None,
    )
    return present(
        messages=messages if reply_apart else messages + replies,
        reply=replies[0] if reply_apart and replies else None,
        tools=chat_tools(prompt.tools) or None,
        metadata=metadata,
        incomplete=call.problem or None,
    )


def chat_tools(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """The tools that are functions. A provider's own tools have no place in this shape."""
    return [
        {
            "type": "function",
            "function": present(
                name=t.name, description=t.description or None, parameters=_json_schema(t.parameters)
            ),
        }
        for t in tools
        if t.parameters is not None
    ]


def _json_schema(schema: Any, depth: int = 0) -> Any:
    """Gemini writes a schema's types in capitals, and its SDK some keywords in snake case."""
    if depth > _SCHEMA_DEPTH or not isinstance(schema, dict):
        return schema
    written = {}
    for name, value in schema.items():
        name = _KEYWORDS.get(name, name)
        if name == "type" and isinstance(value, str):
            value = value.lower()
        elif name == "properties" and isinstance(value, dict):
            value = {key: _json_schema(inner, depth + 1) for key, inner in value.items()}
        elif name == "anyOf" and isinstance(value, list):
            value = [_json_schema(inner, depth + 1) for inner in value]
        elif name == "items":
            value = _json_schema(value, depth + 1)
        written[name] = value
    return written


class _Writer:
    def __init__(self) -> None:
        #: By type, the parts for which the chat shape has no place.
        self.left_out: Counter[str] = Counter()
        self._calls = 0
        self._unanswered: list[ToolCall] = []

    def messages(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        written: list[dict[str, Any]] = []
        # A tool message takes only text, so its images follow the run of results, as the user's.
        attachments: list[Part] = []
        for message, following in zip(messages, [*messages[1:], None], strict=False):
            if message.role == "tool":
                (result,) = message.tool_results
                attachments += [part for part in result.parts if isinstance(part, Media)]
                written.append(self._result(result))
                if attachments and (following is None or following.role != "tool"):
                    written.append({"role": "user", "content": self._content(attachments)})
                    attachments = []
            elif spoken := self._spoken(message):
                written.append(spoken)
        return written

    def _spoken(self, message: Message) -> dict[str, Any] | None:
        parts = [part for part in message.parts if not isinstance(part, ToolCall)]
        content = self._content(parts, takes_media=message.role in ("user", "unknown"))
        if message.tool_calls:
            self._unanswered = []
        calls = [self._call(call) for call in message.tool_calls]
        if message.parts and not content and not calls:
            return None
        return present(
            role=message.role if message.role != "unknown" else "assistant" if calls else "user",
            name=message.name or None,
            content=content or (None if calls else ""),
            tool_calls=calls or None,
        )

    def _call(self, call: ToolCall) -> dict[str, Any]:
        self._calls += 1
        call = ToolCall(call.id or f"call_{self._calls}", call.name, call.arguments)
        self._unanswered.append(call)
        return {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }

    def _result(self, result: ToolResult) -> dict[str, Any]:
        call = answered(self._unanswered, result)
        if call:
            self._unanswered.remove(call)
        pieces = [part.text for part in result.parts if isinstance(part, Text | Other)]
        if not call and not result.call_id:
            # Agents that write their calls as text send what comes back as the user's.
            return {"role": "user", "content": "\n".join(pieces)}
        return {
            "role": "tool",
            "tool_call_id": call.id if call else result.call_id,
            "content": "\n".join(pieces),
        }

    def _content(self, parts: Sequence[Part], takes_media: bool = True) -> str | list[dict[str, Any]]:
        content = []
        for part in parts:
            if isinstance(part, Text) or (isinstance(part, Other) and part.is_summary):
                content.append({"type": "text", "text": part.text})
            elif isinstance(part, Media) and takes_media and (media := _media(part)):
                content.append(media)
            else:
                self.left_out[_type_of(part)] += 1
        return content[0]["text"] if len(content) == 1 and "text" in content[0] else content


def answered(unanswered: Sequence[ToolCall], result: ToolResult) -> ToolCall | None:
    """The call that a result answers. With no id (Gemini), that is the oldest one of its name."""
    by_id = (call for call in unanswered if result.call_id and call.id == result.call_id)
    by_name = (c for c in unanswered if not (c.id and result.call_id) and result.name in ("", c.name))
    return next(by_id, next(by_name, None))


def _media(media: Media) -> dict[str, Any] | None:
    inline, is_address = media.url.startswith("data:"), "://" in media.url[:32]
    if media.kind == "image" and (inline or is_address):
        return {"type": "image_url", "image_url": present(url=media.url, detail=media.detail or None)}
    if inline and media.media_type in _AUDIO_FORMATS:
        audio = {"data": media.url.partition(",")[2], "format": _AUDIO_FORMATS[media.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    if media.kind == "file" and not is_address:
        file = (
            {"file_data": media.url, "filename": media.name or "file"} if inline else {"file_id": media.url}
        )
        return {"type": "file", "file": file}
    return None


def _type_of(part: Part) -> str:
    if isinstance(part, Media):
        return part.kind
    if isinstance(part, Other):
        return part.type or "other"
    return "reasoning" if isinstance(part, Reasoning) else "tool result"

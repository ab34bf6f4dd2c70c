"""Write a call in OpenAI's chat shape, which eval and fine-tuning tools read."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from freshspan.conventions.messages import SCHEMA_KEYWORDS
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.dialogue import OpenCalls
from freshspan.prompts.joining.tree import CallSite
from freshspan.prompts.model import (
    Media,
    Message,
    Other,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    once_per_message,
)
from freshspan.prompts.values import dumps, present, timestamp

_SCHEMA_DEPTH = 100
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


def chat_record(call: Call, place: CallSite, *, reply_apart: bool = False) -> dict[str, Any]:
    """One line of `--format messages`, parsed. docs/restoring.md describes it."""
    record: dict[str, Any] = json.loads(chat_line(call, place, reply_apart=reply_apart))
    return record


def chat_line(call: Call, caller: CallSite, *, reply_apart: bool = False) -> str:
    """The line as JSON, joined from pieces so that each distinct message is encoded once."""
    prompt, writer = call.prompt, _Writer()
    # Tools that read only the messages must see the gaps too.
    noted = call.with_notes if call.with_notes and not call.held else call
    messages = writer.write(noted.dialogue)
    replies = writer.write([prompt.reply]) if prompt.reply else []
    own_tools = [tool for tool in prompt.tools if tool.parameters is None and not tool.is_gap]
    left_out = writer.left_out + [f"tool {tool.name}" for tool in own_tools]
    metadata = present(
        span_id=call.span_id,
        trace_id=f"{call.span.trace_id:032x}",
        session_id=caller.tenant.session,
        user_id=caller.tenant.user,
        agent=caller.agent_name,
        start_time=timestamp(call.span.start_time),
        model=prompt.model or None,
        prompt_messages=len(messages),
        prompt_tokens=prompt.tokens.prompt,
        completion_tokens=prompt.tokens.completion,
        error=call.error,
        missing=call.restored.missing or None,
        left_out=Counter(left_out) if left_out else None,
    )
    members = present(
        messages=f"[{', '.join(messages if reply_apart else messages + replies)}]",
        reply=replies[0] if reply_apart and replies else None,
        tools=_tools_json(prompt.tools) if prompt.tools else None,
        metadata=dumps(metadata),
        incomplete=dumps(call.problem) if call.problem else None,
    )
    return "{" + ", ".join([f'"{name}": {text}' for name, text in members.items()]) + "}"


def has_reply(call: Call) -> bool:
    """Whether the call's line has a reply. One that is only reasoning is left out."""
    return call.prompt.reply is not None and bool(_Writer().write([call.prompt.reply]))


def chat_tools(tools: Iterable[Tool]) -> list[dict[str, Any]]:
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


@lru_cache(maxsize=16)
def _tools_json(tools: tuple[Tool, ...]) -> str | None:
    return dumps(written) if (written := chat_tools(tools)) else None


def _json_schema(schema: Any, depth: int = 0) -> Any:
    """Gemini writes a schema's types in capitals, and its SDK some keywords in snake case."""
    if depth > _SCHEMA_DEPTH or not isinstance(schema, dict):
        return schema
    written = {}
    for name, value in schema.items():
        name = SCHEMA_KEYWORDS.get(name, name)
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


class _Written(NamedTuple):
    #: A message as JSON. Empty if the chat shape can hold nothing of it.
    text: str
    #: The type of each part that the chat shape cannot hold.
    left_out: Sequence[str] = ()
    #: A tool message takes only text, so its images follow the run of results, as the user's.
    attachments: Sequence[dict[str, Any]] = ()


class _Writer:
    def __init__(self) -> None:
        self.left_out: list[str] = []
        self._calls_so_far = 0
        #: The tool calls of the latest reply that made any, and the ids that they were written with.
        self._open_calls = OpenCalls()
        self._call_ids: list[str] = []

    def write(self, messages: Sequence[Message]) -> list[str]:
        """Each message as JSON."""
        texts: list[str] = []
        for is_results, run in groupby(messages, lambda message: message.role == "tool"):
            attachments: list[dict[str, Any]] = []
            for written in map(self._result if is_results else self._spoken, run):
                if written.text:
                    texts.append(written.text)
                self.left_out += written.left_out
                attachments += written.attachments
            if attachments:
                texts.append(dumps({"role": "user", "content": attachments}))
        return texts

    def _spoken(self, message: Message) -> _Written:
        calls = message.tool_calls
        if not calls:
            return _spoken(message)
        numbered = enumerate(calls, self._calls_so_far + 1)
        self._call_ids = [call.id or f"call_{number}" for number, call in numbered]
        self._calls_so_far += len(calls)
        self._open_calls = OpenCalls(calls)
        return _spoken(message, *self._call_ids)

    def _result(self, message: Message) -> _Written:
        (result,) = message.tool_results
        index = self._open_calls.answer(result.call_id, result.name)
        return _result(message, result.call_id if index is None else self._call_ids[index])


@once_per_message
def _spoken(message: Message, *call_ids: str) -> _Written:
    parts = [part for part in message.parts if not isinstance(part, ToolCall)]
    content, left_out = _content(parts, takes_media=message.role in ("user", "unknown"))
    calls = [
        {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call_id, call in zip(call_ids, message.tool_calls, strict=True)
    ]
    if message.parts and not content and not calls:
        return _Written("", left_out)
    is_plain = len(content) == 1 and "text" in content[0]
    written = present(
        role=message.role if message.role != "unknown" else "assistant" if calls else "user",
        name=message.name or None,
        content=content[0]["text"] if is_plain else content or (None if calls else ""),
        tool_calls=calls or None,
    )
    return _Written(dumps(written), left_out)


@once_per_message
def _result(message: Message, call_id: str) -> _Written:
    parts = message.tool_results[0].parts
    text = "\n".join(part.text for part in parts if isinstance(part, Text | Other))
    attachments, left_out = _content([part for part in parts if isinstance(part, Media)], takes_media=True)
    # Agents that write their calls as text send what comes back as the user's.
    speaker = {"role": "tool", "tool_call_id": call_id} if call_id else {"role": "user"}
    return _Written(dumps({**speaker, "content": text}), left_out, attachments)


def _content(parts: Sequence[Part], takes_media: bool) -> tuple[list[dict[str, Any]], list[str]]:
    content, left_out = [], []
    for part in parts:
        if isinstance(part, Text) or (isinstance(part, Other) and part.is_summary):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Media) and takes_media and (media := _media(part)):
            content.append(media)
        else:
            left_out.append(_type_of(part))
    return content, left_out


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

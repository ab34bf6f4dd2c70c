"""What a model call was asked and what it answered, in no provider's shape.

Messages and parts are hashable, and equal when they say the same. Cache markers, signatures and the
like are only in `Message.value`, which takes no part in that.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from freshspan.layout import Address


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    #: Empty where the provider returned it encrypted.
    text: str


@dataclass(frozen=True, slots=True)
class Media:
    #: "image", "audio", "video" or "file".
    kind: str
    #: An address, a `data:` URL for inline content, or the provider's id of a file.
    url: str
    media_type: str = ""
    name: str = ""
    #: How closely the model is to look at an image.
    detail: str = ""


@dataclass(frozen=True, slots=True)
class ToolCall:
    #: Empty where the provider gives calls no id.
    id: str
    name: str
    #: As text, which is JSON unless the model or the tool has another idea.
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    name: str
    parts: tuple["Part", ...]
    is_error: bool = False

    @property
    def text(self) -> str:
        return text_of(self.parts)


@dataclass(frozen=True, slots=True)
class Other:
    """A part of any other type, such as a provider's compaction block."""

    type: str
    #: Its own text if it has some, else all of it as JSON.
    text: str
    is_json: bool = False

    @property
    def is_summary(self) -> bool:
        """Whether it is what a provider compacted the history to, and not encrypted."""
        return self.type == "compaction" and not self.is_json


Part = Text | Reasoning | Media | ToolCall | ToolResult | Other


def text_of(parts: tuple[Part, ...]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))


@dataclass(frozen=True, slots=True)
class Message:
    #: "system", "developer", "user", "assistant", "tool" (any message that holds results) or "unknown".
    role: str
    parts: tuple[Part, ...]
    name: str = field(default="", compare=False)
    #: The message as the span has it: parsed JSON, a structured value, or the fields of a flat message.
    value: Any = field(default=None, compare=False, repr=False)
    #: Its bytes on the span.
    size: int = field(default=0, compare=False)

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def text(self) -> str:
        """Its own text, without that of tool results or reasoning."""
        return text_of(self.parts)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


def leading_instructions(messages: Iterable[Message]) -> tuple[Message, ...]:
    return tuple(takewhile(lambda message: message.is_instruction, messages))


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    #: The JSON schema of its arguments. None for a provider's own tool, such as a web search.
    parameters: Any = field(default=None, hash=False)
    value: Any = field(default=None, compare=False, repr=False)
    size: int = field(default=0, compare=False)


class Tokens(NamedTuple):
    """As the span reports them; None where it does not."""

    prompt: int | None = None
    completion: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    #: One for each item of the list at `address`.
    messages: tuple[Message, ...] = ()
    #: Instructions that the request holds outside its history.
    instructions: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    reply: Message | None = None
    model: str = ""
    tokens: Tokens = field(default_factory=Tokens)
    #: Temperature and the like.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    #: Which form of the history was read. None if the span has no list of messages.
    address: Address | None = None
    response_id: str = ""
    #: Set if the provider holds the earlier history, and `messages` only add to it.
    previous_response_id: str = ""
    #: Why there are no `messages`, if the span has a history that cannot be read. It holds no content.
    unreadable: str = ""

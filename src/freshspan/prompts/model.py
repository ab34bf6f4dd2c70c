"""What a model call was asked and what it answered, in no provider's shape.

Messages and parts are hashable, and equal when they say the same. Cache markers, signatures and the
like are only in `Message.value`, which takes no part in that.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar, cast

from msgspec import Struct

from freshspan.layout import Address
from freshspan.layout.pieces import notes

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Text(Struct, frozen=True):
    text: str


class Reasoning(Struct, frozen=True):
    #: Empty where the provider returned it encrypted.
    text: str


class Media(Struct, frozen=True):
    #: "image", "audio", "video" or "file".
    kind: str
    #: An address, a `data:` URL for inline content, or the provider's id of a file.
    url: str
    media_type: str = ""
    name: str = ""
    #: How closely the model is to look at an image.
    detail: str = ""


class ToolCall(Struct, frozen=True):
    #: Empty where the provider gives calls no id.
    id: str
    name: str
    #: As text, which is JSON unless the model or the tool has another idea.
    arguments: str


class ToolResult(Struct, frozen=True):
    call_id: str
    name: str
    parts: tuple["Part", ...]
    is_error: bool = False

    @property
    def text(self) -> str:
        return text_of(self.parts)


class Other(Struct, frozen=True):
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
    return "\n".join([part.text for part in parts if isinstance(part, Text)])


@dataclass(slots=True, unsafe_hash=True)
class Message:
    """One object stands in every prompt that has the message, so it must not be changed."""

    #: "system", "developer", "user", "assistant", "tool" (any message that holds results) or "unknown".
    role: str
    parts: tuple[Part, ...]
    name: str = field(default="", compare=False)
    #: The message as the span has it: parsed JSON, a structured value, or the fields of a flat message.
    value: Any = field(default=None, compare=False, repr=False)
    #: Its bytes on the span.
    size: int = field(default=0, compare=False)

    # A long conversation asks for these in each of its prompts, so they are worked out once.
    is_instruction: bool = field(init=False, compare=False, repr=False)
    tool_calls: list[ToolCall] = field(init=False, compare=False, repr=False)
    digest: int = field(init=False, compare=False, repr=False)
    #: As `digest`, but the same for a reply and for its copy in a history, which may lack its reasoning.
    gist: int = field(init=False, compare=False, repr=False)
    derived: dict[Hashable, Any] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.is_instruction = self.role in ("system", "developer")
        self.tool_calls = [part for part in self.parts if isinstance(part, ToolCall)]
        self.digest = self.gist = hash((self.role, self.parts))
        if self.role == "assistant":
            self.gist = hash((self.text, *[call.id or call for call in self.tool_calls]))
        self.derived = {}

    @property
    def text(self) -> str:
        """Its own text, without that of tool results or reasoning."""
        return text_of(self.parts)

    @property
    def tool_results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]


def once_per_message(function: _Function) -> _Function:
    """Keep what `function(message, *more)` returns for as long as the message lives."""

    @wraps(function)
    def remembering(message: Message, *more: Hashable) -> Any:
        key = (function, more) if more else function
        try:
            return message.derived[key]
        except KeyError:
            result = message.derived[key] = function(message, *more)
            return result

    return cast(_Function, remembering)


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

    @property
    def is_gap(self) -> bool:
        """Whether this is no tool, but the note that restoring put in the place of missing ones."""
        return self.parameters is None and notes.has_gap_note(str(self.value))


class Tokens(NamedTuple):
    """As the span reports them; None where it does not."""

    prompt: int | None = None
    completion: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


class Prompt(Struct, frozen=True):
    #: One for each item of the list at `address`.
    messages: tuple[Message, ...] = ()
    #: Instructions that the request holds outside its history.
    instructions: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    reply: Message | None = None
    model: str = ""
    tokens: Tokens = Tokens()
    #: Temperature and the like.
    parameters: Mapping[str, Any] = {}
    #: Which form of the history was read. None if the span has no list of messages.
    address: Address | None = None
    response_id: str = ""
    #: One of these is set if the provider holds the earlier history, and the request only adds to it.
    previous_response_id: str = ""
    conversation_id: str = ""
    #: Why there are no `messages`, if the span has a history that cannot be read. It holds no content.
    unreadable: str = ""

    @property
    def adds_to_held(self) -> bool:
        return bool(self.previous_response_id or self.conversation_id)

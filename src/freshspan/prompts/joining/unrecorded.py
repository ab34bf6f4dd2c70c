"""Signs, on one call alone, that its span recorded only what is new and not all that the model was sent."""

from collections.abc import Sequence

from freshspan.prompts.model import Media, Message, Prompt, ToolResult

#: What a call lacks if it begins with a tool's result, which no provider takes without its call.
LACKS_START = "it recorded only what is new: it begins in the middle of a tool's use"
#: Tools and instructions that were not recorded may well take this many tokens.
_UNRECORDED_TOKENS = 20_000


def unrecorded(dialogue: Sequence[Message], prompt: Prompt) -> str:
    """Why the call is not a whole prompt, or an empty text."""
    spoken = [message for message in dialogue if not message.is_instruction]
    if not spoken:
        return ""
    has_instructions = len(spoken) < len(dialogue)
    if spoken[0].role == "tool" or (is_lone_step(spoken) and not has_instructions):
        return LACKS_START
    tokens = prompt.tokens.prompt or 0
    # No token is shorter than a byte.
    if tokens > _UNRECORDED_TOKENS and is_one_exchange(spoken):
        size = text_bytes(prompt)
        if size is not None and tokens > _UNRECORDED_TOKENS + size:
            return f"it recorded only part of its prompt: {size:,} bytes for {tokens:,} tokens"
    return ""


def is_one_exchange(spoken: Sequence[Message]) -> bool:
    """Whether these messages could all be new since one call: any reply among them comes first."""
    return all(message.role != "assistant" for message in spoken[1:])


def is_lone_step(spoken: Sequence[Message]) -> bool:
    """Whether these messages are a reply's tool calls and their results, with no question before them."""
    return len(spoken) > 1 and bool(spoken[0].tool_calls) and all(each.role == "tool" for each in spoken[1:])


def text_bytes(prompt: Prompt) -> int | None:
    """The size of what was recorded. None if something takes tokens that its size does not tell of."""
    messages = (*prompt.instructions, *prompt.messages)
    parts = [part for message in messages for part in message.parts]
    parts += [inner for part in parts if isinstance(part, ToolResult) for inner in part.parts]
    # A provider's own tool, such as a web search, adds what it finds to the prompt.
    has_own_tool = any(tool.parameters is None for tool in prompt.tools)
    if has_own_tool or any(isinstance(part, Media) for part in parts):
        return None
    return sum(message.size for message in messages) + sum(tool.size for tool in prompt.tools)

"""Regroup a history so that it is the same from any provider, and pair tool results with their calls."""

from collections.abc import Iterable, Mapping

from freshspan.prompts.model import Message, Prompt, Text, ToolCall, ToolResult, once_per_message


def dialogue(prompt: Prompt) -> list[Message]:
    """The instructions, then the history, with one message for each reply and for each tool result."""
    found = list(prompt.instructions)
    last_reply = None
    for message in prompt.messages:
        role = message.role
        if role == "assistant":
            if last_reply and (_is_fragment(message) or _is_fragment(last_reply)):
                found[-1] = _joined(message, found[-1])
            else:
                found.append(message)
            last_reply = message
            continue
        last_reply = None
        if role == "tool":
            found += _results_apart(message) or (message,)
        else:
            found.append(message)
    return found


class OpenCalls:
    """The tool calls of one reply that have no result yet."""

    def __init__(self, calls: Iterable[ToolCall] = ()) -> None:
        self._calls = dict(enumerate(calls))

    def answer(self, call_id: str, name: str) -> int | None:
        """Close the call with this id, and give its index. With no ids (Gemini), the oldest of this name."""
        found = None
        for index, call in self._calls.items():
            if call_id and call.id == call_id:
                found = index
                break
            if found is None and not (call.id and call_id) and name in ("", call.name):
                found = index
        if found is not None:
            del self._calls[found]
        return found


@once_per_message
def _results_apart(message: Message) -> list[Message]:
    """Nothing if the message is one result already."""
    if len(message.parts) == 1 and message.tool_results:
        return []
    rest = tuple(part for part in message.parts if not isinstance(part, ToolResult))
    results = [Message("tool", (result,)) for result in message.tool_results]
    return [*results, Message("user", rest)] if rest or not results else results


@once_per_message
def _is_fragment(message: Message) -> bool:
    """The Responses API lists the reasoning and each call of one reply as items of their own."""
    is_whole = isinstance(message.value, Mapping) and "role" in message.value
    return not is_whole and not any(isinstance(part, Text) for part in message.parts)


@once_per_message
def _joined(fragment: Message, start: Message) -> Message:
    return Message("assistant", start.parts + fragment.parts, start.name)

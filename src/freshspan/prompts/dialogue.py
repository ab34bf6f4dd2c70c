"""Regroup a history so that it is the same from any provider: one message a reply, one a tool result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from freshspan.prompts.model import Message, Prompt, Text, ToolResult


def dialogue(prompt: Prompt) -> list[Message]:
    """The instructions, then the history. The reply is no part of it."""
    return regrouped((*prompt.instructions, *prompt.messages))


def regrouped(messages: Iterable[Message]) -> list[Message]:
    found: list[Message] = []
    open_ended = False
    for message in messages:
        fragment = _is_fragment(message)
        if message.role == "tool" and (len(message.parts) > 1 or not message.tool_results):
            found += [Message("tool", (result,)) for result in message.tool_results]
            if rest := tuple(part for part in message.parts if not isinstance(part, ToolResult)):
                found.append(Message("user", rest))
        elif (
            message.role == "assistant"
            and found
            and found[-1].role == "assistant"
            and (fragment or open_ended)
        ):
            found[-1] = replace(found[-1], parts=found[-1].parts + message.parts)
        else:
            found.append(message)
        open_ended = fragment
    return found


def _is_fragment(message: Message) -> bool:
    """The Responses API lists the reasoning and each call of one reply as items of their own."""
    whole = isinstance(message.value, Mapping) and "role" in message.value
    return not whole and not any(isinstance(part, Text) for part in message.parts)

"""What Claude models require of an edited history, beyond paired tool calls.

- A thinking block is valid only while all that preceded it, when it was written, is unchanged. Blocks may
  be removed from the end of a history, and those written afterwards are valid.
- A system message follows a user message, and comes last or right before an assistant message.
- The last message is not the assistant's.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from freshspan.lifetimes.messages import as_dict, blocks_of, field, is_from_model, item_type, results_of

THINKING = ("thinking", "redacted_thinking")
#: Where LiteLLM keeps Claude's thinking on an OpenAI chat message.
_THINKING_MEMBER = "thinking_blocks"


def without_thinking(message: Any) -> Any:
    """The message less its thinking blocks. None if they were all that it held."""
    blocks = blocks_of(message)
    kept = [block for block in blocks if field(block, "type") not in THINKING]
    if len(kept) == len(blocks) and not field(message, _THINKING_MEMBER):
        return message
    members = as_dict(message)
    members.pop(_THINKING_MEMBER, None)
    if blocks:
        members["content"] = kept or None
    return members if members.get("content") or members.get("tool_calls") else None


def fit_for_claude(request: list[Any], history: Sequence[object]) -> list[Any]:
    """The request in an order that Claude accepts, unless the history is plainly meant for OpenAI."""
    if not request or _is_for_openai(history):
        return request
    fitted: list[Any] = []
    for is_reply, group in groupby(request, is_from_model):
        run = list(group)
        fitted += run if is_reply else _system_last(run, fitted[-1] if fitted else None)
    if is_from_model(fitted[-1]) and results_of(history[-1]):
        # The final result moved up to its call, or had none, and a reply is still wanted.
        fitted.append({"role": "user", "content": "Continue."})
    return fitted


def _is_for_openai(history: Sequence[object]) -> bool:
    kinds = {field(block, "type") for message in history for block in blocks_of(message)}
    if not kinds.isdisjoint((*THINKING, "tool_use", "tool_result")):
        return False
    return (
        field(history[0], "role") == "system"
        or not kinds.isdisjoint(("input_text", "output_text", "image_url"))
        or any(
            item_type(message)
            or field(message, "role") in ("developer", "tool", "function")
            or field(message, "tool_calls", ...) is not ...
            for message in history
        )
    )


def _system_last(run: list[Any], reply_before: object) -> Iterator[Any]:
    """Order the messages between two replies. With no user message to follow, system text becomes one."""
    if reply_before is None:
        # Callers split an opening system prompt off into the `system` parameter.
        while run and _is_instruction(run[0]):
            yield run.pop(0)
    if any(field(message, "role") == "user" for message in run):
        yield from sorted(run, key=_is_instruction)
        return
    is_paused = any(str(field(b, "type")).endswith("_tool_result") for b in blocks_of(reply_before)[-1:])
    for message in run:
        is_text = all(field(block, "type") == "text" for block in blocks_of(message))
        if _is_instruction(message) and is_text and not is_paused:
            message = {"role": "user", "content": field(message, "content")}
        yield message


def _is_instruction(message: object) -> bool:
    """A system message with no content only sets options, and may stand anywhere."""
    return bool(field(message, "role") == "system" and field(message, "content"))

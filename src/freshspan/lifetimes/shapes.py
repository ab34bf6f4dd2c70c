"""Refuse the message shapes whose turns and tool results would be misread."""

from collections.abc import Mapping

from freshspan.lifetimes.messages import blocks_of, field, item_type

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "constructor")


def require_known_shape(message: object) -> None:
    if shape := _unknown_shape(message):
        raise unsupported(shape)


def unsupported(shape: str) -> TypeError:
    return TypeError(
        f"{shape} is not supported. Lifetimes work on OpenAI chat messages, OpenAI Responses items and "
        "Anthropic messages: convert the history to one of these."
    )


def _unknown_shape(message: object) -> str | None:
    if item_type(message):
        return None
    if field(message, "parts") is not None:
        return "A message with `parts` (Gemini, Pydantic AI, Vercel's UI messages)"
    if field(message, "additional_kwargs") is not None or field(message, "type") in _LANGCHAIN_TYPES:
        return "A LangChain or LlamaIndex message"
    if (role := field(message, "role")) not in _ROLES:
        return f"The role {role!r}" if role else f"A {type(message).__name__} with no role or known type"
    return next(filter(None, map(_unknown_block, blocks_of(message))), None)


def _unknown_block(block: object) -> str | None:
    kind = field(block, "type")
    if kind is None and isinstance(block, Mapping):
        return "A content block with no `type` (Bedrock Converse, Strands)"
    if kind in ("tool-call", "tool-result"):
        return f"A `{kind}` block (Vercel's AI SDK)"
    if kind in ("tool_call", "function_call", "function_result", "function_response"):
        return f"A `{kind}` block"
    return None

"""Read OpenAI chat and Anthropic messages alike, as dicts or SDK objects, with neither SDK imported."""

from collections.abc import Mapping, Sequence
from typing import Any


def field(item: object, name: str, default: Any = None) -> Any:
    return item.get(name, default) if isinstance(item, Mapping) else getattr(item, name, default)


def is_whole_reply(message: object) -> bool:
    """Whether this is Anthropic's `Message`, whose id, model and usage the API does not take back."""
    return field(message, "type") == "message" and field(message, "usage") is not None


def as_dict(message: object) -> dict[str, Any]:
    """A new dict that a client sends as it would send `message`."""
    if is_whole_reply(message):
        return {"role": field(message, "role"), "content": [_members(block) for block in blocks_of(message)]}
    return _members(message)


def _members(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return dict(item)
    if not hasattr(item, "model_dump"):
        return dict(vars(item))
    # The arguments with which both SDKs put a model into a request.
    excluded = getattr(item, "__api_exclude__", None)
    return dict(item.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=excluded))


def blocks_of(message: object) -> Sequence[Any]:
    content = field(message, "content")
    return content if isinstance(content, list | tuple) else ()


def is_call_block(block: object) -> bool:
    """Server tools (`server_tool_use`, `mcp_tool_use`) are not: the provider answers those itself."""
    return bool(field(block, "type") == "tool_use")


def is_result_block(block: object) -> bool:
    return bool(field(block, "type") == "tool_result")


def calls_of(message: object) -> list[Any]:
    """OpenAI's `tool_calls`, then Anthropic's `tool_use` blocks. Each has an `id`."""
    if field(message, "role") != "assistant":
        return []
    return [*(field(message, "tool_calls") or ()), *filter(is_call_block, blocks_of(message))]


def results_of(message: object) -> list[Any]:
    """The `tool_result` blocks of an Anthropic user message."""
    return list(filter(is_result_block, blocks_of(message))) if field(message, "role") == "user" else []

"""Read messages and Responses items alike, as dicts or SDK objects, with no provider's SDK imported."""

from collections.abc import Mapping, Sequence
from typing import Any

#: The Responses calls that the application must answer. The provider answers the others itself.
_CLIENT_CALLS = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
#: Besides every `*_call`, the Responses items that a model writes. A reference usually points to one.
_MODEL_ITEMS = ("reasoning", "program", "mcp_list_tools", "mcp_approval_request", "item_reference")
#: Besides every `*_output`, the Responses items that are neither a message nor the model's.
_OTHER_ITEMS = (
    "mcp_approval_response",
    "compaction",
    "compaction_trigger",
    "configuration_update",
    "current_time_reminder",
    "reasoning_deadline",
)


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


def item_type(message: object) -> str:
    """The type of a Responses item that has no role, such as `function_call`. Empty for anything else."""
    kind = field(message, "type")
    if field(message, "role") is not None or not isinstance(kind, str):
        return ""
    return kind if kind.endswith(("_call", "_output")) or kind in _MODEL_ITEMS + _OTHER_ITEMS else ""


def is_from_model(message: object) -> bool:
    kind = item_type(message)
    return field(message, "role") == "assistant" or kind.endswith("_call") or kind in _MODEL_ITEMS


def is_call_block(block: object) -> bool:
    """Server tools (`server_tool_use`, `mcp_tool_use`) are not: the provider answers those itself."""
    return bool(field(block, "type") == "tool_use")


def is_result_block(block: object) -> bool:
    return bool(field(block, "type") == "tool_result")


def call_ids(message: object) -> list[Any]:
    """The ids of OpenAI's `tool_calls`, then of Anthropic's `tool_use` blocks; or of a Responses call."""
    if field(message, "role") == "assistant":
        calls = [*(field(message, "tool_calls") or ()), *filter(is_call_block, blocks_of(message))]
        return [field(call, "id") for call in calls]
    kind = item_type(message)
    is_call = kind in _CLIENT_CALLS or (kind.endswith("_call") and field(message, "execution") == "client")
    return [field(message, "call_id")] if is_call else []


def answered_call_id(item: object) -> Any:
    """The id of the call that a Responses output answers, if the application wrote it."""
    kind = item_type(item)
    if kind == "local_shell_call_output":
        return field(item, "call_id") or field(item, "id")
    is_client = kind.removesuffix("_output") in _CLIENT_CALLS or field(item, "execution") == "client"
    return field(item, "call_id") if is_client and kind.endswith("_output") else None


def results_of(message: object) -> list[Any]:
    """The `tool_result` blocks of an Anthropic user message."""
    return list(filter(is_result_block, blocks_of(message))) if field(message, "role") == "user" else []

"""What providers and frameworks call the members of a message, of its parts and of a tool's definition.

In each row the first member that is there is read. `roles` says who speaks.
"""

CONTENT = ("contents", "content", "parts", "blocks")
#: Where a message that has none of those may have its text.
OTHER_CONTENT = ("text", "message", "value")
#: An object with a role but none of these members is no message. It may be a user's record.
CONTENT_SIGNS = frozenset((*CONTENT, *OTHER_CONTENT, "tool_calls", "arguments", "output", "data", "kwargs"))
#: All that the simplest messages have.
PLAIN_MEMBERS = frozenset(("role", "content", "parts", "name", "tool_call_id"))
REASONING = ("reasoning_content", "reasoning")
TOOL_CALL_LISTS = ("tool_calls", "toolCalls", "function_call")
#: Where LangChain keeps the provider's own members.
EXTRAS = "additional_kwargs"
#: Items of the Responses API that stand in a history by themselves, besides calls and their results.
ITEM_TYPES, ITEM_TYPE_PREFIX = {"reasoning", "compaction", "item_reference"}, "mcp_"

#: The members that name a part's type. Types are compared in lower case, with `_` for `-`.
TYPE = ("type", "part_kind", "block_type")
#: In a `repr`, these classes are all that names the type.
CLASS_TYPES = {
    "ToolCall": "tool_call",
    "ToolCallResult": "tool_result",
    "SystemMessage": "system",
    "HumanMessage": "human",
    "AIMessage": "ai",
    "ToolMessage": "tool",
}

TEXT_TYPES = {
    *("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"),
    *("user_prompt", "system_prompt", "instruction"),
}
REASONING_TYPES = {"thinking", "redacted_thinking", "reasoning"}
TEXT = ("text", "content", "thinking", "reasoning", "refusal")

CALL_TYPES = {
    *("tool_use", "tool_call", "function_call", "custom_tool_call", "toolcall"),
    *("computer_call", "shell_call", "local_shell_call", "apply_patch_call"),
}
RESULT_TYPES = {"tool_result", "tool_call_response", "tool_return", "retry_prompt"}
RESULT_TYPE_SUFFIX = "_call_output"
#: Gemini, Bedrock and flat attributes name no type, but wrap the part in one member.
CALL_WRAPPERS = ("function_call", "functionCall", "toolUse", "tool_call", "toolRequest")
RESULT_WRAPPERS = ("function_response", "functionResponse", "toolResult", "toolResponse", "tool_call_result")
#: Monocle names no type either. A part with this member is a call.
CALL_SIGN = "tool_arguments"
#: In a history it writes the call as JSON text, which begins so.
CALL_AS_TEXT = '{"tool_function": '
CALL_ID = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id", "ref", "tool_id")
TOOL_NAME = ("name", "tool_name", "toolName", "tool_function")
ARGUMENTS = ("arguments", "args", "input", "tool_kwargs", "action", "operation", CALL_SIGN)
RESULT = ("content", "output", "response", "result")
IS_ERROR = ("is_error", "isError", "error")
#: Vercel's AI SDK wraps a result as `{"type": ..., "value": ...}`. For each type, whether it is an error.
RESULT_VALUE_TYPES = {"text": False, "json": False, "content": False, "error-text": True, "error-json": True}

MEDIA_TYPES = {
    *("image", "image_url", "input_image", "computer_screenshot", "audio", "input_audio", "video"),
    *("file", "input_file", "document", "blob", "uri", "media", "image_data", "file_data"),
}
#: Members that hold the description proper, one inside the other.
MEDIA_WRAPPERS = (
    *("image_url", "image", "input_audio", "audio", "video", "file", "document"),
    *("inline_data", "inlineData", "file_data", "fileData", "media"),
)
MEDIA_ADDRESS = (
    "url",
    "uri",
    "file_uri",
    "fileUri",
    "file_url",
    "image_url",
    "image",
    "file_data",
    "file_id",
)
MEDIA_TYPE = ("media_type", "mime_type", "mimeType", "mediaType", "contentType")
MEDIA_DATA = ("data", "base64", "bytes", "content")
MEDIA_NAME = ("filename", "title", "name")

#: In a tool's definition. Gemini declares several functions in one.
FUNCTION_LISTS = ("function_declarations", "functionDeclarations")
FUNCTION_WRAPPERS = ("function", "toolSpec", "custom", "data")
SCHEMA = (
    *("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema"),
    "params_json_schema",
)
#: Keywords of JSON Schema as Gemini's SDK spells them.
SCHEMA_KEYWORDS = {
    "any_of": "anyOf",
    **{f"{end}_{what}": f"{end}{what.title()}" for end in ("min", "max") for what in ("items", "length")},
}

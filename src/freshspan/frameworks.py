"""Everything that freshspan knows about particular frameworks, as tables.

A path is dotted: a name is an object's member, `0` an array's first item, `*` any member whose name
is an identifier, and the empty path the attribute's whole value.
"""

from enum import Enum, auto

from openinference.semconv.trace import MessageAttributes, OpenInferenceSpanKindValues, SpanAttributes


class Part(Enum):
    """What a list holds, which decides how a window treats it."""

    HISTORY = auto()
    #: Tools or instructions, in a place where viewers read them.
    SHOWN = auto()
    #: Tools or instructions anywhere else.
    COPY = auto()


Paths = dict[str, Part]


def _under(wrappers: tuple[str, ...], paths: Paths) -> Paths:
    """The paths as they are, and again inside each wrapper."""
    return paths | {f"{wrapper}.{path}": part for wrapper in wrappers for path, part in paths.items()}


# Where lists live

_WHOLE_HISTORY = {"": Part.HISTORY}
_TOOLS = ("tools", "functions", "toolConfig.tools")
_INSTRUCTIONS = ("instructions", "system", "system_instruction", "systemInstruction", "system_prompt")

_REQUEST = _WHOLE_HISTORY | _under(
    ("*", "input", "args.0"),
    dict.fromkeys(("messages", "input", "contents", "chat_history", "input_messages"), Part.HISTORY)
    | dict.fromkeys(_INSTRUCTIONS, Part.SHOWN)
    | dict.fromkeys(_TOOLS, Part.COPY),
)
_ECHO = _under(("config", "kwargs"), dict.fromkeys(_TOOLS + _INSTRUCTIONS, Part.COPY))
_STATE = _under(
    ("args.0", "config", "input", "inputs", "kwargs", "output", "outputs", "state", "update", "0.update"),
    dict.fromkeys(("messages", "history", "chat_history", "message_history"), Part.HISTORY),
)

#: Lists spread over attributes named `PREFIX.N.FIELD`.
FLAT_LISTS: dict[str, Part] = {
    SpanAttributes.LLM_INPUT_MESSAGES: Part.HISTORY,
    "gen_ai.prompt": Part.HISTORY,
    SpanAttributes.LLM_TOOLS: Part.SHOWN,
    "llm.request.functions": Part.SHOWN,
}

_ON_ANY_SPAN: dict[str, Paths] = {
    "gen_ai.input.messages": _WHOLE_HISTORY,
    "gen_ai.system_instructions": {"": Part.SHOWN},
    "gen_ai.tool.definitions": {"": Part.SHOWN},
    "pydantic_ai.instructions": {"": Part.COPY},
}

#: Lists inside one attribute of a model call, as JSON text or as a structured value.
CALL_LISTS: dict[str, Paths] = _ON_ANY_SPAN | {
    SpanAttributes.INPUT_VALUE: _REQUEST,
    SpanAttributes.OUTPUT_VALUE: {"tools": Part.COPY, "instructions": Part.COPY, "messages": Part.HISTORY},
    SpanAttributes.LLM_INVOCATION_PARAMETERS: _ECHO,
    "gen_ai.prompt": _REQUEST,
    "gcp.vertex.agent.llm_request": _REQUEST,
    "model_request_parameters": dict.fromkeys(
        ("function_tools", "output_tools", "instruction_parts"), Part.COPY
    ),
}

#: The same for any other span that carries the conversation as state.
STATE_LISTS: dict[str, Paths] = _ON_ANY_SPAN | {
    SpanAttributes.INPUT_VALUE: _STATE,
    SpanAttributes.OUTPUT_VALUE: _STATE,
    "pydantic_ai.all_messages": _WHOLE_HISTORY,
    "traceloop.entity.input": _STATE,
    "traceloop.entity.output": _STATE,
    "gen_ai.task.input": _STATE,
    "gen_ai.task.output": _STATE,
}

#: Strings in the JSON of `input.value` that are the `repr` of an object with the history in it.
REPR_PATHS = (("ev",), ("prompt",), ("history",), ("inputs", "history"))

#: The span event whose attributes hold whole lists, under the names that a span would give them.
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
DETAILS_LISTS = {attribute: paths[""] for attribute, paths in _ON_ANY_SPAN.items()}

#: Span events that are one message each, with the role.
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}

# What a span is

#: The attributes that say what a span is, the most trusted first.
KIND_KEYS = (
    SpanAttributes.OPENINFERENCE_SPAN_KIND,
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
AGENT_KINDS = {OpenInferenceSpanKindValues.AGENT.value, "invoke_agent", "invoke_workflow"}
CALL_KINDS = {
    OpenInferenceSpanKindValues.LLM.value,
    *("chat", "generate_content", "text_completion", "completion"),
}
UNTOUCHED_KINDS = {
    OpenInferenceSpanKindValues.TOOL.value,
    OpenInferenceSpanKindValues.RETRIEVER.value,
    OpenInferenceSpanKindValues.RERANKER.value,
    OpenInferenceSpanKindValues.EMBEDDING.value,
    *("execute_tool", "retrieval", "embeddings", "tool", "embedding", "rerank"),
}
#: A span that names no kind is a model call if it has one of these.
CALL_SIGNS = (
    f"{SpanAttributes.LLM_INPUT_MESSAGES}.0.{MessageAttributes.MESSAGE_ROLE}",
    "gen_ai.prompt.0.role",
    "gen_ai.input.messages",
    "gen_ai.request.model",
    "gen_ai.system",
)

AGENT_NAME_KEYS = ("gen_ai.agent.name", SpanAttributes.AGENT_NAME)
SESSION_KEYS = (
    SpanAttributes.SESSION_ID,
    "gen_ai.conversation.id",
    "traceloop.association.properties.session_id",
)
#: Names of the span events that mark a compaction, in lower case.
MARK_EVENTS = {"compaction", "precompact", "postcompact"}

# Who speaks in a message

#: The fields of a flat message, then the members of any other, that may name its role.
FLAT_ROLE_FIELDS = (MessageAttributes.MESSAGE_ROLE, "role")
ROLE_MEMBERS = ("role", "type", "kind")
#: Members under which a serialiser puts the message proper.
MESSAGE_WRAPPERS = ("data", "kwargs", "message")
#: How a message's `repr` begins, where it is known to tell tool results from user messages.
REPR_ROLE = r"(?:\w+Message\(_?role=<\w+\.\w+: |Message\(role=)'([\w-]+)'"

INSTRUCTION_ROLES = {"system", "developer", "systemmessage"}
USER_ROLES = {"user", "human", "usermessage", "request"}
ASSISTANT_ROLES = {
    *("assistant", "model", "ai", "chatbot", "reasoning", "response"),
    *("aimessagechunk", "assistantmessage", "tool-call"),
}
TOOL_ROLES = {"tool", "function", "ipython", "tool-response", "functionexecutionresultmessage"}
#: The Responses API names its items `function_call`, `computer_call_output` and so on.
CALL_TYPE_SUFFIX, RESULT_TYPE_SUFFIX = "_call", "_output"

#: A user message is a tool message if one of its parts has such a type or member.
PART_LISTS = ("content", "parts")
RESULT_PARTS = {"tool_result", "tool_call_response", "function_response", "functionResponse", "toolResult"}
FLAT_RESULT_FIELDS = (MessageAttributes.MESSAGE_TOOL_CALL_ID, "tool_call_id")

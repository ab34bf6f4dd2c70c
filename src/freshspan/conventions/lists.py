"""Where frameworks write a history, instructions and tools.

A path is dotted: a name is an object's member, `0` an array's first item, `*` any member whose name
is an identifier, and the empty path the attribute's whole value.
"""

from enum import Enum, auto

from openinference.semconv.trace import SpanAttributes


class ListKind(Enum):
    """What a list holds, which decides how a window treats it."""

    HISTORY = auto()
    #: Tools or instructions, in a place where viewers read them.
    SHOWN = auto()
    #: Tools or instructions anywhere else.
    COPY = auto()


Paths = dict[str, ListKind]


def _under(wrappers: tuple[str, ...], paths: Paths) -> Paths:
    """The paths as they are, and again inside each wrapper."""
    return paths | {
        f"{wrapper}.{path}": list_kind for wrapper in wrappers for path, list_kind in paths.items()
    }


_WHOLE_HISTORY = {"": ListKind.HISTORY}
_TOOLS = ("tools", "functions", "toolConfig.tools")
_INSTRUCTIONS = ("instructions", "system", "system_instruction", "systemInstruction", "system_prompt")

_REQUEST = _WHOLE_HISTORY | _under(
    ("*", "input", "args.0"),
    dict.fromkeys(("messages", "input", "contents", "chat_history", "input_messages"), ListKind.HISTORY)
    | dict.fromkeys(_INSTRUCTIONS, ListKind.SHOWN)
    | dict.fromkeys(_TOOLS, ListKind.COPY),
)
_ECHO = _under(("config", "kwargs"), dict.fromkeys(_TOOLS + _INSTRUCTIONS, ListKind.COPY))
_STATE = _under(
    ("args.0", "config", "input", "inputs", "kwargs", "output", "outputs", "state", "update", "0.update"),
    dict.fromkeys(("messages", "history", "chat_history", "message_history"), ListKind.HISTORY),
)

#: Lists spread over attributes named `PREFIX.N.FIELD`.
FLAT_LISTS: dict[str, ListKind] = {
    SpanAttributes.LLM_INPUT_MESSAGES: ListKind.HISTORY,
    "gen_ai.prompt": ListKind.HISTORY,
    SpanAttributes.LLM_TOOLS: ListKind.SHOWN,
    "llm.request.functions": ListKind.SHOWN,
}

#: The same for the messages of a reply, and the span event that holds one. They are never shortened.
FLAT_REPLIES = (SpanAttributes.LLM_OUTPUT_MESSAGES, "gen_ai.completion")
REPLY_EVENT = "gen_ai.choice"

_ON_ANY_SPAN: dict[str, Paths] = {
    "gen_ai.input.messages": _WHOLE_HISTORY,
    "gen_ai.system_instructions": {"": ListKind.SHOWN},
    "gen_ai.tool.definitions": {"": ListKind.SHOWN},
    "pydantic_ai.instructions": {"": ListKind.COPY},
}

#: Lists inside one attribute of a model call, as JSON text or as a structured value.
CALL_LISTS: dict[str, Paths] = _ON_ANY_SPAN | {
    SpanAttributes.INPUT_VALUE: _REQUEST,
    SpanAttributes.OUTPUT_VALUE: {
        "tools": ListKind.COPY,
        "instructions": ListKind.COPY,
        "messages": ListKind.HISTORY,
    },
    SpanAttributes.LLM_INVOCATION_PARAMETERS: _ECHO,
    "gen_ai.prompt": _REQUEST,
    "gcp.vertex.agent.llm_request": _REQUEST,
    "ai.prompt.messages": _WHOLE_HISTORY,
    "ai.prompt.tools": {"": ListKind.SHOWN},
    "gen_ai.request.messages": _WHOLE_HISTORY,
    "gen_ai.request.available_tools": {"": ListKind.SHOWN},
    "langfuse.observation.input": _REQUEST,
    "mlflow.spanInputs": _REQUEST,
    "mlflow.chat.tools": {"": ListKind.SHOWN},
    "model_request_parameters": dict.fromkeys(
        ("function_tools", "output_tools", "instruction_parts"), ListKind.COPY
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

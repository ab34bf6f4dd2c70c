"""Where frameworks write a history, instructions and tools.

A path is dotted: a name is an object's member, `0` an array's first item, `*` any member whose name
is an identifier, and the empty path the attribute's whole value.
"""

from enum import IntEnum, auto

from openinference.semconv.trace import SpanAttributes


class ListKind(IntEnum):
    """What a list holds, which decides how a window treats it."""

    HISTORY = auto()
    #: Tools or instructions, in a place where viewers read them.
    SHOWN = auto()


Paths = dict[str, ListKind]

_WHOLE_HISTORY, _WHOLE_SHOWN = {"": ListKind.HISTORY}, {"": ListKind.SHOWN}
_REQUEST = _WHOLE_HISTORY | {
    wrapper + name: ListKind.HISTORY
    for wrapper in ("", "*.", "input.", "args.0.")
    for name in ("messages", "input", "contents", "chat_history", "input_messages")
}

#: Lists spread over attributes named `PREFIX.N.FIELD`.
FLAT_LISTS: dict[str, ListKind] = {
    SpanAttributes.LLM_INPUT_MESSAGES: ListKind.HISTORY,
    "gen_ai.prompt": ListKind.HISTORY,
    SpanAttributes.LLM_TOOLS: ListKind.SHOWN,
    "llm.request.functions": ListKind.SHOWN,
}

#: The same for the messages of a reply. They are never shortened.
FLAT_REPLIES = (SpanAttributes.LLM_OUTPUT_MESSAGES, "gen_ai.completion")

#: Lists inside one attribute, as JSON text or as a structured value. Any span may have these.
STANDARD_LISTS: dict[str, Paths] = {
    "gen_ai.input.messages": _WHOLE_HISTORY,
    "gen_ai.system_instructions": _WHOLE_SHOWN,
    "gen_ai.tool.definitions": _WHOLE_SHOWN,
}

#: The same, with Genkit's. Its spans around a model call repeat the history, and so does its response.
SPAN_LISTS: dict[str, Paths] = STANDARD_LISTS | {
    "genkit:input": _REQUEST,
    "genkit:output": dict.fromkeys(("", "messages", "request.messages"), ListKind.HISTORY),
}

#: The same for a model call. If it has none of these, any conversation on it will do.
CALL_LISTS: dict[str, Paths] = SPAN_LISTS | {
    SpanAttributes.INPUT_VALUE: _REQUEST,
    "gen_ai.prompt": _REQUEST,
    "gcp.vertex.agent.llm_request": _REQUEST,
    "ai.prompt.messages": _WHOLE_HISTORY,
    "ai.prompt.tools": _WHOLE_SHOWN,
    "gen_ai.request.messages": _WHOLE_HISTORY,
    "gen_ai.request.available_tools": _WHOLE_SHOWN,
    "langfuse.observation.input": _REQUEST,
    "mlflow.spanInputs": _REQUEST,
    "mlflow.chat.tools": _WHOLE_SHOWN,
}

#: The span event whose attributes hold whole lists, under the names that a span would give them.
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
DETAILS_LISTS = {attribute: paths[""] for attribute, paths in STANDARD_LISTS.items()}

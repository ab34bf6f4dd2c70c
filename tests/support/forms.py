"""One history, written in each of the ways that frameworks write it."""

import json
from collections.abc import Callable
from typing import NamedTuple

from opentelemetry.sdk.trace import TracerProvider

from support.chat import flat, flat_messages

DETAILS = "gen_ai.client.inference.operation.details"
CHAT, LLM = {"gen_ai.operation.name": "chat"}, {"openinference.span.kind": "LLM"}


class Form(NamedTuple):
    #: From a history, a span's attributes and events.
    write: Callable
    #: From a span, the text of each message that it holds. It fails on a span that is out of shape.
    read: Callable
    is_structured: bool = False


def sdk_keeps_structured_values():
    span = TracerProvider(shutdown_on_exit=False).get_tracer("probe").start_span("probe")
    span.set_attribute("value", [{"a": 1}])
    return "value" in span.attributes


def texts(history):
    return [message.get("content") or message["tool_calls"][0]["id"] for message in history]


def _pairs(history):
    return zip((message["role"] for message in history), texts(history), strict=True)


def _parts(history):
    return [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in _pairs(history)]


def _from_parts(messages):
    return [message["parts"][0]["content"] for message in messages]


def _nested(*path):
    def write(history):
        value = history
        for step in reversed(path):
            value = [value] if step == 0 else {"model": "test", step: value, "stream": False}
        return LLM | {"input.value": json.dumps(value, indent=1)}, ()

    def read(span):
        value = json.loads(span.attributes["input.value"])
        for step in path:
            value = value[step]
        return texts(value)

    return Form(write, read)


def _indexed(history):
    fields = ((f"gen_ai.prompt.{i}", role, text) for i, (role, text) in enumerate(_pairs(history)))
    attributes = {"llm.request.type": "chat"}
    for prefix, role, text in fields:
        attributes |= {f"{prefix}.role": role, f"{prefix}.content": text}
    return attributes, ()


def _message_events(history):
    events = [(f"gen_ai.{role}.message", {"content": text}) for role, text in _pairs(history)]
    return CHAT, [("retry", {"attempt": 1}), *events, ("gen_ai.choice", {"message": "reply"})]


def _from_message_events(span):
    first, *messages, last = span.events
    assert (first.name, last.name) == ("retry", "gen_ai.choice")
    return [event.attributes["content"] for event in messages]


def _details(encode, decode, **more):
    def write(history):
        lists = {
            "gen_ai.system_instructions": encode([{"type": "text", "content": "Be exact. " * 20}]),
            "gen_ai.input.messages": encode(_parts(history)),
        }
        return CHAT, [(DETAILS, lists), (DETAILS, {"gen_ai.output.messages": encode(_parts(history[:1]))})]

    return Form(
        write, lambda span: _from_parts(decode(span.events[0].attributes["gen_ai.input.messages"])), **more
    )


def _opaque(history):
    items = [f"<Said {text}>" for text in texts(history)]
    return LLM | flat(history) | {"input.value": json.dumps({"messages": items})}, ()


def _from_opaque(span):
    items = json.loads(span.attributes["input.value"])["messages"]
    assert len(items) == len(flat_messages(span))
    return [item.removeprefix("<Said ").removesuffix(">") for item in items]


def _reprs(history):
    return [f"Message(role={role!r}, parts=[{{'text': {text!r}}}])" for role, text in _pairs(history)]


def _evaluated(text):
    """What a `repr` written by `_reprs` stands for, with each message as its text."""
    return eval(text, {"Message": lambda role, parts: parts[0]["text"]})


FORMS = {
    "structured values": Form(
        lambda history: (CHAT | {"gen_ai.input.messages": _parts(history)}, ()),
        lambda span: _from_parts(span.attributes["gen_ai.input.messages"]),
        is_structured=True,
    ),
    "a structured request": Form(
        lambda history: (LLM | {"input.value": {"kwargs": {"messages": history}, "model": "test"}}, ()),
        lambda span: texts(span.attributes["input.value"]["kwargs"]["messages"]),
        is_structured=True,
    ),
    "one event per message": Form(_message_events, _from_message_events),
    "JSON in an event": _details(json.dumps, json.loads),
    "structured values in an event": _details(list, list, is_structured=True),
    "gen_ai.prompt.N": Form(
        _indexed, lambda span: [fields["content"] for fields in flat_messages(span, "gen_ai.prompt")]
    ),
    "under config": _nested("config", "messages"),
    "under kwargs": _nested("kwargs", "messages"),
    "under another name": _nested("request", "contents"),
    "a batch under kwargs": _nested("kwargs", "messages", 0),
    "the first argument": _nested("args", 0, "messages"),
    "opaque items": Form(_opaque, _from_opaque),
    "repr items alone": Form(
        lambda history: (LLM | {"input.value": json.dumps(_reprs(history))}, ()),
        lambda span: [_evaluated(item) for item in json.loads(span.attributes["input.value"])],
    ),
}

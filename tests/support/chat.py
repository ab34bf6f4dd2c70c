"""Messages in OpenAI's chat shape, and the attributes that OpenInference records for them."""

import json


def system(text="Be brief."):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(*ids):
    function = {"name": "lookup", "arguments": "{}"}
    return {
        "role": "assistant",
        "tool_calls": [{"id": i, "type": "function", "function": function} for i in ids],
    }


def result(call_id, text=None):
    return {"role": "tool", "tool_call_id": call_id, "content": text or f"result of {call_id}"}


def tool(name):
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    function = {"name": name, "description": f"Does the work of {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


def dialogue(turns, topic="", padding=0):
    """The history of the call that answers question number `turns`."""
    history = [system()]
    for turn in range(1, turns + 1):
        history += [user(f"{topic}q{turn}" + "." * padding), assistant(f"{topic}a{turn}" + "." * padding)]
    return history[:-1]


def flat(history, prefix="llm.input_messages"):
    attributes = {}
    for index, message in enumerate(history):
        at = f"{prefix}.{index}.message"
        for name in ("role", "content", "tool_call_id"):
            if name in message:
                value = message[name]
                attributes[f"{at}.{name}"] = value if isinstance(value, str) else json.dumps(value)
        for number, call in enumerate(message.get("tool_calls", ())):
            attributes[f"{at}.tool_calls.{number}.tool_call.id"] = call["id"]
    return attributes


def llm_attributes(history, tools=(), session=None, user_id=None):
    request = {"model": "test", "messages": history, **({"tools": list(tools)} if tools else {})}
    return {
        "openinference.span.kind": "LLM",
        **({"session.id": session} if session else {}),
        **({"user.id": user_id} if user_id else {}),
        "input.value": json.dumps(request, ensure_ascii=False),
        "input.mime_type": "application/json",
        **{f"llm.tools.{i}.tool.json_schema": json.dumps(each) for i, each in enumerate(tools)},
        **flat(history),
        **flat([assistant("reply")], "llm.output_messages"),
        "llm.token_count.total": 42,
    }


def raw_messages(span):
    return json.loads(span.attributes["input.value"])["messages"]


def flat_messages(span, prefix="llm.input_messages"):
    """The flat list as one dict of fields a message. It fails unless the indices are dense."""
    messages = {}
    for key, value in span.attributes.items():
        if key.startswith(f"{prefix}."):
            index, _, field = key.removeprefix(f"{prefix}.").partition(".")
            messages.setdefault(int(index), {})[field] = value
    return [messages[index] for index in range(len(messages))]

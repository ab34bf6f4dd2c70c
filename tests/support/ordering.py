"""Anthropic's message shape, and both providers' ordering rules for tool calls and results."""


def text(words):
    return {"type": "text", "text": words}


def tool_use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "lookup", "input": {}}


def tool_result(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": f"result of {call_id}"}


def uses(*ids):
    return {"role": "assistant", "content": [tool_use(each) for each in ids]}


def answers(*ids):
    return {"role": "user", "content": [tool_result(each) for each in ids]}


def assert_openai_accepts(messages):
    awaited = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in awaited
            awaited.remove(message["tool_call_id"])
            continue
        assert not awaited
        assert message.get("tool_calls") != []
        assert message.get("content") or message.get("tool_calls")
        awaited = [call["id"] for call in message.get("tool_calls") or ()]
    assert not awaited


def assert_anthropic_accepts(messages):
    awaited = []
    for message in messages:
        assert message["content"]
        blocks = message["content"] if isinstance(message["content"], list) else []
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert blocks[: len(results)] == results
        assert sorted(block["tool_use_id"] for block in results) == sorted(awaited)
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert not awaited

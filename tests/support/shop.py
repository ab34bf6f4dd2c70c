"""One conversation of a shop's agent, as a flat and as a gen_ai stack trace it. Each turn is a trace."""

import json

from support.chat import assistant, flat, system, tool, user

INSTRUCTIONS = "You help the customers of an outdoor shop. Look an order up before you answer."
TURNS = [
    ("Where is order 1042?", "It left the warehouse today."),
    ("Which carrier has it?", "DHL, due on Friday."),
    ("Are the <b>boots</b> in it? <script>window.hacked = 1</script>", "No, they ship on Monday."),
    ("Können Sie die Größe noch ändern? 🥾", "Ja. Welche Größe möchten Sie?"),
    ("Make it a 42, please.", "Done: the boots will ship in size 42."),
]
TOOLS = [tool("lookup"), tool("change_size")]
POLICY = "\n".join(f"Rule {n}: an order can be changed until step {n} of its packing." for n in range(1, 25))


def _order(turn):
    return json.dumps({"order": 1042, "checks": turn, "policy": POLICY})


def _lookup(turn):
    function = {"name": "lookup", "arguments": json.dumps({"query": f"order 1042, check {turn}"})}
    return {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "type": "function", "function": function}]}


def _json(name, value):
    return {f"{name}.value": json.dumps(value, ensure_ascii=False), f"{name}.mime_type": "application/json"}


def _flat_messages(messages, prefix):
    attributes = flat(messages, prefix)
    for index, message in enumerate(messages):
        for name, value in message.get("tool_calls", [{"function": {}}])[0]["function"].items():
            attributes[f"{prefix}.{index}.message.tool_calls.0.tool_call.function.{name}"] = value
    return attributes


class Flat:
    @staticmethod
    def call(history, reply):
        return {
            "openinference.span.kind": "LLM",
            "llm.model_name": "gpt-4.1",
            "llm.provider": "openai",
            "metadata": json.dumps({"shop": "north", "coupon": None, "app.version": 3}),
            **_json("input", {"model": "gpt-4.1", "messages": history, "tools": TOOLS}),
            **_json("output", {"choices": [{"message": reply}]}),
            **{f"llm.tools.{i}.tool.json_schema": json.dumps(each) for i, each in enumerate(TOOLS)},
            **_flat_messages(history, "llm.input_messages"),
            **_flat_messages([reply], "llm.output_messages"),
            "llm.token_count.total": 42,
        }

    @staticmethod
    def tool(turn):
        return {
            "openinference.span.kind": "TOOL",
            "tool.name": "lookup",
            **_json("output", json.loads(_order(turn))),
        }

    @staticmethod
    def retrieval(question):
        document = {
            "id": "policy",
            "score": 0.5,
            "content": POLICY,
            "metadata": '{"page": 1, "author": null}',
        }
        fields = {f"retrieval.documents.0.document.{name}": value for name, value in document.items()}
        return {"openinference.span.kind": "RETRIEVER", "input.value": question, **fields}


def _parts(message):
    if "tool_calls" in message:
        (call,) = message["tool_calls"]
        arguments = json.loads(call["function"]["arguments"])
        parts = [
            {"type": "reasoning", "content": "The order has the answer."},
            {"type": "tool_call", "id": call["id"], "name": "lookup", "arguments": arguments},
        ]
    elif message["role"] == "tool":
        response = json.loads(message["content"])
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": response}]
    else:
        parts = [{"type": "text", "content": message["content"]}]
    return {"role": message["role"], "parts": parts}


class GenAI:
    @staticmethod
    def call(history, reply):
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4.1",
            "gen_ai.system_instructions": json.dumps(_parts(history[0])["parts"]),
            "gen_ai.input.messages": json.dumps(list(map(_parts, history[1:]))),
            "gen_ai.output.messages": json.dumps([_parts(reply) | {"finish_reason": "stop"}]),
            "gen_ai.tool.definitions": json.dumps(
                [{"type": "function", **each["function"]} for each in TOOLS]
            ),
            "gen_ai.usage.input_tokens": 40,
        }

    @staticmethod
    def tool(turn):
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "lookup",
            "gen_ai.tool.description": POLICY,
            "gen_ai.tool.call.arguments": json.dumps({"query": "order 1042", "rules": POLICY}),
            "gen_ai.tool.call.result": _order(turn),
        }

    @staticmethod
    def retrieval(question):
        documents = [{"id": "policy", "score": 0.5, "content": POLICY, "metadata": {"page": 1}}]
        return {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.retrieval.query.text": question,
            "gen_ai.retrieval.documents": json.dumps(documents),
        }


STACKS = {"flat": Flat, "gen_ai": GenAI}


def converse(rig, stack, session):
    history, of_session = [system(INSTRUCTIONS)], {"session.id": session}
    for turn, (question, answer) in enumerate(TURNS, 1):
        history.append(user(question))
        with rig.span("turn", {"openinference.span.kind": "CHAIN", **of_session}) as root:
            root.set_attributes(_json("input", {"messages": history}))
            rig.emit(stack.retrieval(question) | of_session, name="search")
            rig.emit(stack.call(history, _lookup(turn)) | of_session, name="chat")
            rig.emit(stack.tool(turn) | of_session, [("audit", {"rules": POLICY})], name="lookup")
            history += [_lookup(turn), {"role": "tool", "tool_call_id": f"c{turn}", "content": _order(turn)}]
            rig.emit(stack.call(history, assistant(answer)) | of_session, name="chat")
            history.append(assistant(answer))
            root.set_attributes(_json("output", {"messages": history}))

"""Real clients and instrumentors, against mock providers."""

import json

from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openinference.instrumentation import using_session
from openinference.instrumentation.anthropic import AnthropicInstrumentor
from openinference.instrumentation.langchain import LangChainInstrumentor

from support.chat import flat_messages, raw_messages
from support.live import instrumented, model_calls
from support.providers import Provider, tool_then_answer
from support.rig import Rig, wire_bytes

PADDING = " It was due last week." * 20


def with_cache_marker(history):
    *earlier, last = history
    return [*earlier, last | {"content": [last["content"][0] | {"cache_control": {"type": "ephemeral"}}]}]


def test_anthropic_streaming_with_a_moving_cache_marker():
    rig, provider, history, sent = Rig(), Provider(tool_then_answer), [], []
    client, tools = provider.anthropic(), [{"name": "lookup", "input_schema": {"type": "object"}}]

    def send(block):
        history.append({"role": "user", "content": [block]})
        sent.append(with_cache_marker(history))
        request = {"model": "m", "max_tokens": 9, "system": "Be brief.", "tools": tools, "messages": sent[-1]}
        with client.messages.stream(**request) as stream:
            (reply,) = stream.get_final_message().content
        fields = {"type", "text", "id", "name", "input"}
        history.append({"role": "assistant", "content": [reply.model_dump(include=fields)]})
        return reply

    with instrumented(AnthropicInstrumentor, rig.provider), using_session("s"):
        for turn in range(10):
            call = send({"type": "text", "text": f"Question {turn}.{PADDING}"})
            send({"type": "tool_result", "tool_use_id": call.id, "content": f"Found {turn}.{PADDING}"})

    assert [request["messages"] for request in provider.requests] == sent
    # The second call has no message in common with the first, whose only one bore the marker.
    assert rig.freshness[2:] == "s" * 18
    calls = model_calls(rig.spans)
    assert raw_messages(calls[-1]) == sent[-1][-3:]
    assert calls[-1].attributes["llm.token_count.completion"] == 5
    assert wire_bytes(calls[-1:]) < wire_bytes(calls[5:6]) + 200
    rig.assert_restores()


@tool
def lookup(query: str) -> str:
    """Look up an order."""
    return f"Found {query}.{PADDING}"


def test_langgraph_model_calls_and_state():
    rig, provider = Rig(), Provider(tool_then_answer)
    with provider.serve() as url, instrumented(LangChainInstrumentor, rig.provider):
        model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="unused").bind_tools([lookup])
        graph = StateGraph(MessagesState)
        graph.add_node(
            "model",
            lambda state: {"messages": model.invoke([SystemMessage("Be brief."), *state["messages"]])},
        )
        graph.add_node("tools", ToolNode([lookup]))
        graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges(
            "model", tools_condition
        )
        app = graph.compile(InMemorySaver())
        for turn in range(8):
            app.invoke(
                {"messages": [("user", f"Question {turn}.{PADDING}")]}, {"configurable": {"thread_id": "t"}}
            )

    assert [len(request["messages"]) for request in provider.requests] == list(range(2, 34, 2))
    calls = model_calls(rig.spans)
    assert [span.attributes["freshspan.freshness"] for span in calls] == ["fresh"] + ["stale"] * 15
    assert {span.attributes["session.id"] for span in calls} == {"t"}
    roles = [fields["message.role"] for fields in flat_messages(calls[-1])]
    assert roles == ["system", "user", "assistant", "tool"]
    last_turn = [span for span in rig.spans if span.context.trace_id == calls[-1].context.trace_id]
    assert {"LangGraph", "model", "tools", "tools_condition"} <= {span.name for span in last_turn}
    assert "Question 5." not in json.dumps([dict(span.attributes) for span in last_turn])
    rig.assert_restores()


def test_a_langchain_chain_that_passes_its_history_along():
    rig, history = Rig(), []
    with Provider().serve() as url, instrumented(LangChainInstrumentor, rig.provider), using_session("s"):
        prompt = ChatPromptTemplate([("placeholder", "{history}"), ("user", "{question}")])
        chain = prompt | ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="unused")
        for turn in range(6):
            question = f"Question {turn}."
            history += [("user", question), chain.invoke({"history": history, "question": question})]
    assert [span.name for span in rig.spans[-3:]] == ["ChatPromptTemplate", "ChatOpenAI", "RunnableSequence"]
    assert "Question 2." not in json.dumps([dict(span.attributes) for span in rig.spans[-3:]])
    rig.assert_restores()

"""A LangGraph agent. Its `thread_id` is the session, and its state is bounded as well as its prompts."""

import offline
from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider

import freshspan

arguments = offline.arguments(__doc__)


@tool
def find_order(query: str) -> str:
    """Look up an order."""
    return "The parcel left the depot this morning."


model = ChatOpenAI(model=offline.MODEL, **offline.client_settings(arguments.live)).bind_tools([find_order])


def call_model(state):
    return {"messages": model.invoke([SystemMessage(offline.INSTRUCTIONS), *state["messages"]])}


graph = StateGraph(MessagesState)
graph.add_node("model", call_model)
graph.add_node("tools", ToolNode([find_order]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
app = graph.compile(InMemorySaver())

with offline.collector(arguments.endpoint) as endpoint:
    provider = TracerProvider()
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(OTLPSpanExporter(endpoint)))
    LangChainInstrumentor().instrument(tracer_provider=provider)

    for question in offline.QUESTIONS:
        app.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": "customer-7"}})
    provider.force_flush()

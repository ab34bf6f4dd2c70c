"""Record a capture: `python tests/captures/agents/record.py STACK DIRECTORY`, where that stack is installed.

It plays twelve turns, each with one tool call, against a mock provider on loopback.
"""

import asyncio
import base64
import gzip
import json
import os
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from pydantic import BaseModel

sys.path.insert(0, str(Path(__file__).parents[2]))
from support.providers import Provider

QUIET = {
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "TRACELOOP_TELEMETRY": "false",
}
MODEL, SESSION = "gpt-4o", "session-1"
INSTRUCTIONS = "You answer questions about orders. Look each one up first. " * 4
QUESTIONS = [f"Question {n}: where is order {n}? " + "It was due last week. " * 8 for n in range(1, 13)]


def lookup(query: str) -> str:
    """Look up an order.

    Args:
        query: What to look for.
    """
    return f"Result for {query}: " + "the parcel has left the depot. " * 16


class Order(BaseModel):
    query: str


def session_span():
    """For frameworks that put no session on their spans."""
    return trace.get_tracer("application").start_as_current_span("turn", attributes={"session.id": SESSION})


def answer(number):
    return f"Answer {number}: " + "your order is on its way. " * 16


def tool_then_answer(request, number):
    return [("lookup", {"query": f"order {number}"})] if number % 2 else answer(number)


def smolagents_reply(request, number):
    return tool_then_answer(request, number) if number % 2 else [("final_answer", {"answer": answer(number)})]


def dspy_reply(request, number):
    return f"<answer>\n{answer(number)}\n</answer>"


def smolagents(url):
    from openinference.instrumentation import using_session
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    SmolagentsInstrumentor().instrument()
    agent = ToolCallingAgent([tool(lookup)], OpenAIModel(MODEL, api_base=url), verbosity_level=-1)
    with using_session(SESSION):
        for question in QUESTIONS:
            agent.run(question, reset=False)


async def llama_index(url):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.workflow import Context
    from llama_index.llms.openai import OpenAI
    from openinference.instrumentation import using_session
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    LlamaIndexInstrumentor().instrument()
    agent = FunctionAgent(tools=[lookup], llm=OpenAI(MODEL, api_base=url), system_prompt=INSTRUCTIONS)
    context, memory = Context(agent), ChatMemoryBuffer(token_limit=100_000, tokenizer_fn=str.split)
    with using_session(SESSION):
        for question in QUESTIONS:
            await agent.run(question, ctx=context, memory=memory)


def strands(url):
    from strands import Agent, tool
    from strands.agent.conversation_manager import NullConversationManager
    from strands.models.openai import OpenAIModel

    agent = Agent(
        OpenAIModel(client_args={"base_url": url}, model_id=MODEL),
        tools=[tool(lookup)],
        system_prompt=INSTRUCTIONS,
        callback_handler=None,
        conversation_manager=NullConversationManager(),
        trace_attributes={"session.id": SESSION},
    )
    for question in QUESTIONS:
        agent(question)


def strands_latest(url):
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental,gen_ai_tool_definitions"
    strands(url)


def agno(url):
    from agno.agent import Agent
    from agno.db.in_memory import InMemoryDb
    from agno.models.openai import OpenAIChat
    from openinference.instrumentation.agno import AgnoInstrumentor

    AgnoInstrumentor().instrument()
    agent = Agent(
        model=OpenAIChat(id=MODEL, base_url=url),
        tools=[lookup],
        instructions=INSTRUCTIONS,
        db=InMemoryDb(),
        add_history_to_context=True,
        num_history_runs=100,
        telemetry=False,
    )
    for question in QUESTIONS:
        agent.run(question, session_id=SESSION)


async def autogen(url):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient
    from openinference.instrumentation import using_session
    from openinference.instrumentation.autogen_agentchat import AutogenAgentChatInstrumentor

    AutogenAgentChatInstrumentor().instrument()
    client = OpenAIChatCompletionClient(model=MODEL, base_url=url)
    agent = AssistantAgent(
        "helper", client, tools=[lookup], system_message=INSTRUCTIONS, max_tool_iterations=3
    )
    with using_session(SESSION):
        for question in QUESTIONS:
            await agent.run(task=question)


async def google_adk(url):
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    await _google_adk(url)


async def _google_adk(url):
    from google.adk.agents import Agent
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part

    model = LiteLlm(f"openai/{MODEL}", api_base=url)
    runner = InMemoryRunner(Agent(name="helper", model=model, instruction=INSTRUCTIONS, tools=[lookup]))
    await runner.session_service.create_session(app_name=runner.app_name, user_id="user", session_id=SESSION)
    for question in QUESTIONS:
        message = Content(role="user", parts=[Part(text=question)])
        async for _ in runner.run_async(user_id="user", session_id=SESSION, new_message=message):
            pass


async def google_adk_openinference(url):
    from openinference.instrumentation.google_adk import GoogleADKInstrumentor

    GoogleADKInstrumentor().instrument()
    await _google_adk(url)


def dspy(url):
    import dspy
    from openinference.instrumentation import using_session
    from openinference.instrumentation.dspy import DSPyInstrumentor

    DSPyInstrumentor().instrument()
    dspy.configure(lm=dspy.LM(f"openai/{MODEL}", api_base=url, cache=False, model_type="chat"))

    class Chat(dspy.Signature):
        question: str = dspy.InputField()
        history: dspy.History = dspy.InputField()
        answer: str = dspy.OutputField()

    predict, messages = dspy.Predict(Chat), []
    with using_session(SESSION):
        for question in QUESTIONS:
            reply = predict(question=question, history=dspy.History(messages=messages))
            messages.append({"question": question, "answer": reply.answer})


def haystack(url):
    from haystack.components.agents import Agent
    from haystack.components.generators.chat import OpenAIChatGenerator
    from haystack.dataclasses import ChatMessage
    from haystack.tools import tool
    from openinference.instrumentation import using_session
    from openinference.instrumentation.haystack import HaystackInstrumentor

    HaystackInstrumentor().instrument()
    agent = Agent(chat_generator=OpenAIChatGenerator(model=MODEL, api_base_url=url), tools=[tool(lookup)])
    messages = [ChatMessage.from_system(INSTRUCTIONS)]
    with using_session(SESSION):
        for question in QUESTIONS:
            messages = agent.run(messages=[*messages, ChatMessage.from_user(question)])["messages"]


def openllmetry_langgraph(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument()
    model = ChatOpenAI(model=MODEL, base_url=url)
    agent = create_agent(model, [lookup], system_prompt=INSTRUCTIONS, checkpointer=InMemorySaver())
    for question in QUESTIONS:
        agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": SESSION}})


def crewai(url):
    """One task of eleven tool calls, because a crew holds no conversation from task to task."""
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument()
    OpenAIInstrumentor().instrument()
    llm = LLM(model=MODEL, base_url=url)
    agent = Agent(role="helper", goal="Find orders", backstory=INSTRUCTIONS, llm=llm, tools=[tool(lookup)])
    Crew(
        agents=[agent], tasks=[Task(description=QUESTIONS[0], expected_output="Where", agent=agent)]
    ).kickoff()


async def genkit(url):
    from genkit import Genkit
    from genkit_openai import OpenAI

    ai = Genkit(plugins=[OpenAI(base_url=url)], model=f"openai/{MODEL}")

    @ai.tool(name="lookup", description="Look up an order.")
    async def lookup_tool(order: Order) -> str:
        return lookup(order.query)

    messages = []
    for question in QUESTIONS:
        with session_span():
            system = None if messages else INSTRUCTIONS
            reply = await ai.generate(system=system, messages=messages, prompt=question, tools=["lookup"])
        messages = reply.messages


def start_monocle():
    from monocle_apptrace import setup_monocle_telemetry

    # Given processors, it sets up no exporter of its own.
    setup_monocle_telemetry("orders", span_processors=[SpanProcessor()])


def monocle(url):
    from monocle_apptrace import monocle_trace_scope
    from openai import OpenAI

    start_monocle()
    client, messages = OpenAI(base_url=url), [{"role": "system", "content": INSTRUCTIONS}]
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": Order.model_json_schema()}}]
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        with monocle_trace_scope("agentic.session", SESSION):
            while messages[-1]["role"] != "assistant":
                reply = client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
                messages.append(reply.choices[0].message.model_dump(exclude_none=True))
                for call in reply.choices[0].message.tool_calls or ():
                    found = lookup(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": found})


def monocle_langchain(url):
    from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
    from langchain_openai import ChatOpenAI
    from monocle_apptrace import monocle_trace_scope

    start_monocle()
    model, messages = (
        ChatOpenAI(model=MODEL, base_url=url).bind_tools([lookup]),
        [SystemMessage(INSTRUCTIONS)],
    )
    for question in QUESTIONS:
        messages.append(HumanMessage(question))
        with monocle_trace_scope("agentic.session", SESSION):
            while messages[-1].type != "ai":
                messages.append(reply := model.invoke(messages))
                messages += [ToolMessage(lookup(**c["args"]), tool_call_id=c["id"]) for c in reply.tool_calls]


async def agent_framework(url):
    from agent_framework import Agent
    from agent_framework.observability import enable_instrumentation
    from agent_framework.openai import OpenAIChatCompletionClient

    enable_instrumentation(enable_sensitive_data=True)
    client = OpenAIChatCompletionClient(model=MODEL, base_url=url)
    agent = Agent(client=client, name="orders", instructions=INSTRUCTIONS, tools=[lookup])
    session = agent.create_session()
    for question in QUESTIONS:
        with session_span():
            await agent.run(question, session=session)


REPLIES = {
    "smolagents": smolagents_reply,
    "dspy": dspy_reply,
    "crewai": lambda request, number: (
        [("lookup", {"query": f"order {number}"})] if number < 12 else answer(1)
    ),
}


class Recorder(SpanProcessor):
    def __init__(self):
        self.starts, self.lines, self._childless = {}, [], {}

    def on_start(self, span, parent_context=None):
        # Some instrumentors set the kind and the session on the line after they start a span.
        parent = self._childless.pop(span.parent and span.parent.span_id, None)
        for each in filter(None, (span, parent)):
            self.starts[f"{each.context.span_id:016x}"] = list(each.attributes)
        self._childless[span.context.span_id] = span

    def on_end(self, span):
        line = MessageToDict(encode_spans([span]), use_integers_for_enums=True)
        (encoded,) = line["resourceSpans"][0]["scopeSpans"][0]["spans"]
        for holder in (encoded, *encoded.get("links", ())):
            for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                holder[key] = base64.b64decode(holder[key]).hex()
        # Stack traces and source locations name folders of this machine.
        text = json.dumps(line).replace(sys.prefix, "").replace(str(Path(__file__).resolve().parents[3]), "")
        self.lines.append(text + "\n")


def main(stack, directory):
    provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=10**6, max_events=10**6))
    provider.add_span_processor(recorder := Recorder())
    trace.set_tracer_provider(provider)
    with Provider(REPLIES.get(stack, tool_then_answer)).serve() as url:
        os.environ.update(QUIET, OPENAI_API_KEY="unused", OPENAI_BASE_URL=f"{url}/v1")
        if coroutine := globals()[stack.replace("-", "_")](f"{url}/v1"):
            asyncio.run(coroutine)
    Path(directory, f"{stack}.otlp.jsonl.gz").write_bytes(
        gzip.compress("".join(recorder.lines).encode(), mtime=0)
    )
    Path(directory, f"{stack}.starts.json").write_text(json.dumps(recorder.starts) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Tell from its attributes what a span is, and whose."""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import Any

from msgspec import Struct
from openinference.semconv.trace import SpanAttributes


class Kind(IntEnum):
    CALL = auto()
    AGENT = auto()
    #: Tool, retriever, reranker and embedding spans.
    TOOL = auto()
    OTHER = auto()


def _row(calls: str = "", agents: str = "", tools: str = "", others: str = "") -> dict[str, Kind]:
    named = ((calls, Kind.CALL), (agents, Kind.AGENT), (tools, Kind.TOOL), (others, Kind.OTHER))
    return {name: kind for names, kind in named for name in names.split()}


_OPERATIONS = _row(
    calls="chat generate_content text_completion completion",
    agents="invoke_agent invoke_workflow",
    tools="execute_tool retrieval embeddings embedding aembedding rerank arerank",
    others="agent_step create_agent execute_event_loop_cycle execute_task handoff pipeline",
)
_OPENINFERENCE = _row("LLM", "AGENT", "TOOL RETRIEVER RERANKER EMBEDDING", "CHAIN GUARDRAIL EVALUATOR PROMPT")
_MLFLOW = _row("LLM CHAT_MODEL", "AGENT", "TOOL RETRIEVER RERANKER EMBEDDING", "CHAIN PARSER WORKFLOW TASK")

#: The attributes that say what a span is, the most trusted first, with what their values mean.
KINDS: dict[str, dict[str, Kind]] = {
    SpanAttributes.OPENINFERENCE_SPAN_KIND: _OPENINFERENCE,
    "gen_ai.operation.name": _OPERATIONS,
    "gen_ai.span.kind": _OPENINFERENCE,
    "llm.request.type": _OPERATIONS,
    "traceloop.span.kind": _row(tools="tool", others="workflow task agent"),
    "ai.operationId": _row(
        calls="ai.generateText.doGenerate ai.streamText.doStream"
        " ai.generateObject.doGenerate ai.streamObject.doStream",
        tools="ai.toolCall ai.embed ai.embedMany ai.embed.doEmbed ai.embedMany.doEmbed",
        # Not agents: one wraps each turn, and a chat without a session would then be fresh on every turn.
        others="ai.generateText ai.streamText ai.generateObject ai.streamObject",
    ),
    "langfuse.observation.type": _row(
        "generation", "agent", "tool retriever embedding", "span event chain evaluator guardrail"
    ),
    "langsmith.span.kind": _row("llm", tools="tool retriever embedding", others="chain prompt parser"),
    "lmnr.span.type": _row("LLM", tools="TOOL"),
    "genkit:metadata:subtype": _row("model", tools="tool tool.v2 retriever embedder reranker"),
    "genkit:type": _row(others="action flow flowStep util helper promptTemplate"),
    # MLflow writes every value as JSON, and some converters decode it.
    "mlflow.spanType": _MLFLOW | {f'"{name}"': kind for name, kind in _MLFLOW.items()},
}
#: Monocle's attribute has a name that others use too, so it counts only beside Monocle's version.
MONOCLE_SIGN, MONOCLE_KIND = "monocle_apptrace.version", "span.type"
MONOCLE_KINDS = _row(
    calls="inference inference.framework",
    tools="agentic.tool.invocation agentic.mcp.invocation retrieval",
    others="workflow generic inference.modelapi agentic.turn agentic.invocation agentic.delegation",
)
#: A span of no known kind is a model call if it has one of these.
MESSAGE_SIGNS = (
    "llm.input_messages.0.message.role",
    "gen_ai.prompt.0.role",
    "gen_ai.input.messages",
    "gen_ai.request.messages",
    "ai.prompt.messages",
)
#: So is one that names no kind at all, and has one of these.
MODEL_SIGNS = ("gen_ai.request.model", "gen_ai.system")
#: Failing that, this one makes it a tool's.
TOOL_SIGN = "gen_ai.tool.name"

#: A span with an attribute that begins so is a GenAI span. So is one that plainly holds a conversation.
NAMESPACES = (
    *("openinference.", "llm.", "gen_ai.", "ai.", "langfuse.", "langsmith.", "mlflow.", "traceloop."),
    *("braintrust.", "crewai.", "gcp.vertex.agent.", "genkit:", "haystack.", "lmnr.", "monocle_apptrace."),
    *("pydantic_ai.", "all_messages_events", "weave."),
)
#: So is a span with an event whose name begins so.
EVENT_NAMESPACE = "gen_ai."

AGENT_NAME_KEYS = ("gen_ai.agent.name", SpanAttributes.AGENT_NAME)
SESSION_KEYS = (
    SpanAttributes.SESSION_ID,
    "gen_ai.conversation.id",
    "traceloop.association.properties.session_id",
    "langfuse.session.id",
    "ai.telemetry.metadata.sessionId",
    "ai.telemetry.metadata.session_id",
    "ai.settings.context.sessionId",
    "ai.settings.context.session_id",
    "genkit:metadata:agent:sessionId",
    "scope.agentic.session",
    "mlflow.trace.session",
    "group_id",
)
USER_KEYS = (
    SpanAttributes.USER_ID,
    "traceloop.association.properties.user_id",
    "langfuse.user.id",
    "ai.telemetry.metadata.userId",
    "ai.telemetry.metadata.user_id",
    "ai.settings.context.userId",
    "ai.settings.context.user_id",
    "mlflow.trace.user",
)
#: How the resource attributes begin that tell the workers of one service apart.
INSTANCE_KEYS = ("service.instance.id", "process.", "host.", "container.", "k8s.pod.", "k8s.node.")
#: Names of the span events that mark a compaction, in lower case.
MARK_EVENTS = {"compaction", "precompact", "postcompact"}

_TELLING_KEYS = frozenset(
    (*KINDS, MONOCLE_SIGN, *MESSAGE_SIGNS, *MODEL_SIGNS, TOOL_SIGN, *SESSION_KEYS, *USER_KEYS)
)


class Facts(Struct, frozen=True, gc=False):
    """What a span says about itself that decides the owner of a call."""

    kind: Kind = Kind.OTHER
    #: The span's name as an agent, if it is one.
    agent: str | None = None
    session_key: str | None = None
    session: Any = None
    user: Any = None


_NO_FACTS = Facts()


def kind_of(attributes: Mapping[str, Any]) -> Kind:
    return named_kind(attributes) or Kind.OTHER


def named_kind(attributes: Mapping[str, Any]) -> Kind | None:
    """What the tables say that a span is. None if they do not know."""
    said = _kinds_said(attributes)
    for kind in said:
        if kind and kind is not Kind.OTHER:
            return kind
    if Kind.OTHER in said:
        return Kind.OTHER
    keys = attributes.keys()
    if not keys.isdisjoint(MESSAGE_SIGNS):
        return Kind.CALL
    if said:
        return None
    if not keys.isdisjoint(MODEL_SIGNS):
        return Kind.CALL
    return Kind.TOOL if TOOL_SIGN in keys else None


def _kinds_said(attributes: Mapping[str, Any]) -> list[Kind | None]:
    """What each attribute that names a kind says, the most trusted first. None for an unknown value."""
    said = [kinds.get(value) for key, kinds in KINDS.items() if isinstance(value := attributes.get(key), str)]
    if MONOCLE_SIGN in attributes:
        said.append(MONOCLE_KINDS.get(str(attributes.get(MONOCLE_KIND))))
    return said


def facts_of(name: str, attributes: Mapping[str, Any]) -> Facts:
    if attributes.keys().isdisjoint(_TELLING_KEYS):
        return _NO_FACTS
    kind, agent = kind_of(attributes), None
    if kind is Kind.AGENT:
        agent = str(next((attributes[key] for key in AGENT_NAME_KEYS if attributes.get(key)), name))
    user = next((attributes[key] for key in USER_KEYS if attributes.get(key) is not None), None)
    for key in SESSION_KEYS:
        session = attributes.get(key)
        if session is not None and session != "":
            return Facts(kind, agent, key, session, user)
    return Facts(kind, agent, user=user)

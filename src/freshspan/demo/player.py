"""Play the script as LangGraph would trace it: one trace for each turn, all in one session.

The graph has a node that calls the model, an edge that chooses what comes next, and a node that runs tools.
Each records the whole state, which is the conversation so far.
"""

import json
import secrets
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from openinference.semconv.trace import SpanAttributes
from opentelemetry import trace

from freshspan.demo.recording import Json, call_attributes, state_message
from freshspan.demo.script import SUMMARY_REQUEST, ScriptedAgent, Step, Turn

_MODEL = "scripted-model"
_JSON = "application/json"
_SECOND = 10**9
#: The script takes less than this, so every span lies in the past.
_HEAD_START = 10 * 60 * _SECOND


class _State:
    """The messages so far, in the model's form and in the framework's."""

    def __init__(self) -> None:
        self.messages: list[Json] = []
        self.recorded: list[Json] = []

    def add(self, message: Json) -> None:
        self.messages.append(message)
        self.recorded.append(state_message(message, str(uuid.uuid4())))


class Player:
    """Its clock is scripted too, so that a backend draws a waterfall without anyone waiting for one."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._session = f"rollout-{secrets.token_hex(4)}"
        self._now = time.time_ns() - _HEAD_START
        self._tool_calls = 0

    def play(self, turns: Iterable[Turn]) -> None:
        state = _State()
        for turn in turns:
            state = self._take(turn, state)
            self._now += 8 * _SECOND

    def _take(self, turn: Turn, state: _State) -> _State:
        agent, question = turn.agent, _message("user", turn.question)
        attributes = {SpanAttributes.AGENT_NAME: agent.name, **_input([question])}
        with self._span(agent.name, "AGENT", attributes) as span:
            if turn.summary:
                request = [*state.messages, _message("user", SUMMARY_REQUEST)]
                self._call(agent, request, _message("assistant", turn.summary))
                state = _State()
                state.add(_message("user", turn.summary))
                # What `mark_compaction()` records, at the script's time.
                span.add_event("compaction", timestamp=self._now)
            state.add(question)
            for step in turn.steps:
                self._use_tool(agent, step, state)
            self._model_node(agent, state, _message("assistant", turn.answer))
            span.set_attributes(_output(state.recorded))
        return state

    def _model_node(self, agent: ScriptedAgent, state: _State, reply: Json) -> None:
        with self._span("model", "CHAIN", _input(state.recorded)) as node:
            self._call(agent, state.messages, reply)
            state.add(reply)
            with self._span("tools_condition", "CHAIN", _input(state.recorded)) as edge:
                edge.set_attribute(
                    SpanAttributes.OUTPUT_VALUE, "tools" if "tool_calls" in reply else "__end__"
                )
                self._now += _SECOND // 1000
            node.set_attributes(_output(state.recorded[-1:]))

    def _use_tool(self, agent: ScriptedAgent, step: Step, state: _State) -> None:
        self._tool_calls += 1
        call_id, arguments = f"call_{self._tool_calls:03}", json.dumps({"service": step.service})
        call = {"id": call_id, "type": "function", "function": {"name": step.tool, "arguments": arguments}}
        self._model_node(agent, state, {"role": "assistant", "tool_calls": [call]})
        with self._span("tools", "CHAIN", _input(state.recorded)) as node:
            result = self._run_tool(agent, step, arguments)
            state.add({"role": "tool", "tool_call_id": call_id, "content": result})
            node.set_attributes(_output(state.recorded[-1:]))

    def _run_tool(self, agent: ScriptedAgent, step: Step, arguments: str) -> str:
        attributes = {
            SpanAttributes.TOOL_NAME: step.tool,
            SpanAttributes.TOOL_DESCRIPTION: agent.tools[step.tool],
            SpanAttributes.INPUT_VALUE: arguments,
            SpanAttributes.INPUT_MIME_TYPE: _JSON,
        }
        with self._span(step.tool, "TOOL", attributes) as span:
            if isinstance(step.result, Turn):
                self._take(step.result, _State())
                result = step.result.answer
            else:
                result = json.dumps(step.result)
                span.set_attribute(SpanAttributes.OUTPUT_MIME_TYPE, _JSON)
                self._now += len(result) * _SECOND // 1000
            span.set_attribute(SpanAttributes.OUTPUT_VALUE, result)
        return result

    def _call(self, agent: ScriptedAgent, messages: Sequence[Json], reply: Json) -> None:
        history = [_message("system", agent.instructions), *messages]
        tools = [_tool(name, description) for name, description in agent.tools.items()]
        with self._span("ChatCompletion", "LLM", call_attributes(_MODEL, history, tools, reply)):
            self._now += _SECOND // 2 + len(json.dumps(reply)) * _SECOND // 250

    @contextmanager
    def _span(self, name: str, kind: str, attributes: dict[str, Any]) -> Iterator[trace.Span]:
        self._now += _SECOND // 1000
        common = {SpanAttributes.OPENINFERENCE_SPAN_KIND: kind, SpanAttributes.SESSION_ID: self._session}
        span = self._tracer.start_span(name, attributes=common | attributes, start_time=self._now)
        with trace.use_span(span):
            yield span
        span.set_status(trace.StatusCode.OK)
        span.end(self._now)


def _input(messages: Sequence[Json]) -> dict[str, str]:
    return {
        SpanAttributes.INPUT_VALUE: json.dumps({"messages": messages}),
        SpanAttributes.INPUT_MIME_TYPE: _JSON,
    }


def _output(messages: Sequence[Json]) -> dict[str, str]:
    return {
        SpanAttributes.OUTPUT_VALUE: json.dumps({"messages": messages}),
        SpanAttributes.OUTPUT_MIME_TYPE: _JSON,
    }


def _message(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def _tool(name: str, description: str) -> Json:
    parameters = {"type": "object", "properties": {"service": {"type": "string"}}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}

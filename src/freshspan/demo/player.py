"""Play the script as an instrumented agent would: one trace for each turn, all in one session."""

import json
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from openinference.semconv.trace import SpanAttributes
from opentelemetry import trace

from freshspan.demo.recording import Json, call_attributes
from freshspan.demo.script import SUMMARY_REQUEST, Agent, Step, Turn

_MODEL = "scripted-model"
_SECOND = 10**9
#: The script takes less than this, so every span lies in the past.
_HEAD_START = 10 * 60 * _SECOND


class Player:
    """Its clock is scripted too, so that a backend draws a waterfall without anyone waiting for one."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._session = f"rollout-{secrets.token_hex(4)}"
        self._now = time.time_ns() - _HEAD_START
        self._tool_calls = 0

    def play(self, turns: Iterable[Turn]) -> None:
        history: list[Json] = []
        for turn in turns:
            self._take(turn, history)
            self._now += 8 * _SECOND

    def _take(self, turn: Turn, history: list[Json]) -> None:
        attributes = {SpanAttributes.INPUT_VALUE: turn.question, SpanAttributes.AGENT_NAME: turn.agent.name}
        with self._span(turn.agent.name, "AGENT", attributes) as span:
            if not history:
                history.append(_message("system", turn.agent.instructions))
            if turn.summary:
                request = [*history, _message("user", SUMMARY_REQUEST)]
                self._call(turn.agent, request, _message("assistant", turn.summary))
                history[1:] = [_message("user", turn.summary)]
                # What `mark_compaction()` records, at the script's time.
                span.add_event("compaction", timestamp=self._now)
            history.append(_message("user", turn.question))
            for step in turn.steps:
                self._use_tool(turn.agent, step, history)
            self._call(turn.agent, history, _message("assistant", turn.answer))
            span.set_attribute(SpanAttributes.OUTPUT_VALUE, turn.answer)

    def _use_tool(self, agent: Agent, step: Step, history: list[Json]) -> None:
        self._tool_calls += 1
        call_id, arguments = f"call_{self._tool_calls:03}", json.dumps({"service": step.service})
        call = {"id": call_id, "type": "function", "function": {"name": step.tool, "arguments": arguments}}
        self._call(agent, history, {"role": "assistant", "tool_calls": [call]})
        attributes = {
            SpanAttributes.TOOL_NAME: step.tool,
            SpanAttributes.TOOL_DESCRIPTION: agent.tools[step.tool],
            SpanAttributes.INPUT_VALUE: arguments,
            SpanAttributes.INPUT_MIME_TYPE: "application/json",
        }
        with self._span(step.tool, "TOOL", attributes) as span:
            if isinstance(step.result, Turn):
                self._take(step.result, [])
                result = step.result.answer
            else:
                result = json.dumps(step.result)
                span.set_attribute(SpanAttributes.OUTPUT_MIME_TYPE, "application/json")
                self._now += len(result) * _SECOND // 1000
            span.set_attribute(SpanAttributes.OUTPUT_VALUE, result)
        history.append({"role": "tool", "tool_call_id": call_id, "content": result})

    def _call(self, agent: Agent, history: list[Json], reply: Json) -> None:
        tools = [_tool(name, description) for name, description in agent.tools.items()]
        with self._span("ChatCompletion", "LLM", call_attributes(_MODEL, history, tools, reply)):
            self._now += _SECOND // 2 + len(json.dumps(reply)) * _SECOND // 250
        history.append(reply)

    @contextmanager
    def _span(self, name: str, kind: str, attributes: dict[str, Any]) -> Iterator[trace.Span]:
        self._now += _SECOND // 1000
        common = {SpanAttributes.OPENINFERENCE_SPAN_KIND: kind, SpanAttributes.SESSION_ID: self._session}
        span = self._tracer.start_span(name, attributes=common | attributes, start_time=self._now)
        with trace.use_span(span):
            yield span
        span.set_status(trace.StatusCode.OK)
        span.end(self._now)


def _message(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def _tool(name: str, description: str) -> Json:
    parameters = {"type": "object", "properties": {"service": {"type": "string"}}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}

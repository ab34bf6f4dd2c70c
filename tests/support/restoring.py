"""Spans for `show` and `restore` to read, and what those commands make of them."""

import json
from functools import cache

from click.testing import CliRunner

from freshspan.cli import main
from freshspan.prompts import is_model_call
from support.chat import flat, llm_attributes
from support.replay import replay
from support.rig import Rig
from support.stored import saved

#: The captures in which the SDK's limits cut nothing.
STACKS = [
    *("anthropic", "google-genai", "langchain", "litellm", "openai-agents", "openai-chat"),
    *("openai-responses", "openai-responses-previous-id", "openllmetry", "otel-genai-openai"),
    *("otel-openai-v2", "pydantic-ai"),
]


#: Twelve turns each, with one call of the tool `lookup` in each turn.
AGENTS = [
    *("agno", "autogen", "google-adk", "google-adk-openinference", "haystack", "llama-index"),
    *("openllmetry-langgraph", "strands", "strands-latest"),
]


@cache
def captured(stack, window="turn"):
    """A capture's spans as (bounded, stock), with the same ids."""
    rig = Rig(window=window)
    replay(rig.tracer, stack if stack in STACKS else f"agents/{stack}")
    return rig.spans, rig.stock.delivered


def in_file(path, spans):
    saved(spans, path)
    return path


def run(*arguments, **more):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **more)


def restored(path, form, *more, exit_code=0):
    """What `restore` writes: the objects of `--format messages`, or the trajectories."""
    out = path.with_name("out.jsonl")
    result = run("restore", path, "--format", form, "-o", out, *more)
    assert result.exit_code == exit_code, result.output
    return [json.loads(line) for line in out.read_text(encoding="utf-8").splitlines()]


def id_of(span):
    return f"{span.context.span_id:016x}"


def model_calls(spans):
    return list(filter(is_model_call, spans))


def exchange(rig, history, reply, **more):
    """Record a call with its reply, and return the history that follows from it."""
    response = {"output.value": json.dumps({"choices": [{"message": reply}]})}
    rig.emit(llm_attributes(history, **more) | flat([reply], "llm.output_messages") | response)
    return [*history, reply]

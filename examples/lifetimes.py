"""One 20-turn agent loop, with and without message lifetimes, traced through freshspan.

    python examples/lifetimes.py [DIRECTORY]

It runs offline: the model is a script. With a directory, the two traces are kept there.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan
from freshspan.sources.otlp_json import write_spans

TURNS = 20
RULES = """House rules for this repository:
- Read a file before you edit it, and change no more than the task needs.
- Every fix comes with a test that fails without it.
- Run the formatter and the tests before you say that you are done.
- Never edit generated files. Change the generator and run it again.
- If a requirement is unclear, ask. Do not guess."""
REMINDER = "<reminder>Update the todo list with what you have done and what is left.</reminder>"


def scripted_model(messages, turn):
    """Runs the tests once in each turn, and then answers."""
    if any(message.get("tool_call_id") == f"call_{turn}" for message in messages):
        return {"role": "assistant", "content": f"Module {turn} is fixed, and its tests pass."}
    function = {"name": "run_tests", "arguments": json.dumps({"module": turn})}
    return {
        "role": "assistant",
        "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}],
    }


def run_loop(tracer, with_lifetimes):
    """Returns each request as it was sent."""
    history, requests = [{"role": "system", "content": "You are a coding agent."}], []

    def remind(text, **lifetime):
        message = {"role": "user", "content": text}
        history.append(freshspan.annotate(message, **lifetime) if with_lifetimes else message)

    def ask(turn):
        messages = freshspan.assemble(history) if with_lifetimes else history
        requests.append(json.dumps({"model": "scripted", "messages": messages}))
        # What an instrumentor would record.
        attributes = {"openinference.span.kind": "LLM", "session.id": "example", "input.value": requests[-1]}
        with tracer.start_as_current_span("chat", attributes=attributes):
            history.append(scripted_model(messages, turn))
        return history[-1]

    for turn in range(1, TURNS + 1):
        history.append({"role": "user", "content": f"Fix the failing test in module {turn}."})
        remind(RULES, keep_last=["rules"])
        while calls := ask(turn).get("tool_calls"):
            history.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": f"{turn + 4} passed"})
            remind(REMINDER, expires="turn")
    return requests


def play(title, path, with_lifetimes):
    backend, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(SimpleSpanProcessor(backend)))
    requests = run_loop(provider.get_tracer("example"), with_lifetimes)
    spans = backend.get_finished_spans()
    with path.open("w", encoding="utf-8") as file:
        write_spans(spans, file)

    restored = [span.attributes["input.value"] for span in freshspan.restore(spans)]
    exact = sum(ours == sent for ours, sent in zip(restored, requests, strict=True))
    command = [sys.executable, "-m", "freshspan", "report", str(path)]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout

    print(f"== {title} ==")
    print(f"Prompt bytes sent: {sum(len(request.encode()) for request in requests):,}")
    print(f"Prompts restored exactly: {exact} of {len(requests)}")
    print(report[report.index("Prompt waste") :])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        directory.mkdir(parents=True, exist_ok=True)
        play("Without lifetimes", directory / "without-lifetimes.jsonl", with_lifetimes=False)
        play("With lifetimes", directory / "with-lifetimes.jsonl", with_lifetimes=True)

"""The spans that docs/how-it-works.md shows are what freshspan exports.

After a change, write them into the page with `python tests/core/test_how_it_works.py`.
"""

import json
import re
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan

PAGE = Path(__file__).parents[2] / "docs/how-it-works.md"
#: The page writes each of these long texts as its name.
LONG = {name: f"The text of {name.lower()}. " * 50 for name in ("RULES", "ANSWER_1", "ANSWER_2", "TOOL_HELP")}
TOOL = {"name": "find_order", "description": LONG["TOOL_HELP"]}
MESSAGES = [
    {"role": "system", "content": LONG["RULES"]},
    {"role": "user", "content": "Where is my order?"},
    {"role": "assistant", "content": LONG["ANSWER_1"]},
    {"role": "user", "content": "Can I change it?"},
    {"role": "assistant", "content": LONG["ANSWER_2"]},
    {"role": "user", "content": "Size 42, please."},
    {"role": "assistant", "content": "Done."},
]


def model_call(history, reply):
    attributes = {"openinference.span.kind": "LLM"}
    for index, message in enumerate(history):
        attributes |= {f"llm.input_messages.{index}.message.{name}": text for name, text in message.items()}
    return attributes | {
        "llm.tools.0.tool.json_schema": json.dumps(TOOL),
        "input.value": json.dumps({"messages": history, "tools": [TOOL]}),
        "llm.output_messages.0.message.content": reply["content"],
    }


def last_turn(window):
    """The third turn's model call, and the chain span around it."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(
        freshspan.FreshnessSpanProcessor(SimpleSpanProcessor(exporter), window=window)
    )
    tracer = provider.get_tracer("docs")
    for length in (2, 4, 6):
        history = MESSAGES[:length]
        state = {"openinference.span.kind": "CHAIN", "input.value": json.dumps({"messages": history})}
        with tracer.start_as_current_span("turn", attributes=state | {"session.id": "customer-7"}):
            tracer.start_span("call", attributes=model_call(history, MESSAGES[length])).end()
    return exporter.get_finished_spans()[-2:]


def shown(span):
    attributes = dict(span.attributes)
    for key in attributes.keys() & {"freshspan.ledger", "freshspan.pool", "freshspan.layout"}:
        attributes[key] = "…"
    width = max(map(len, attributes))
    lines = []
    for key, value in sorted(attributes.items(), key=lambda pair: (pair[0].startswith("freshspan"), pair[0])):
        text = str(value)
        for name, long_text in LONG.items():
            text = text.replace(long_text, name)
        text = re.sub(r'(?<=[}\]],) (?=\{"role"|"tools")|(?<=\[)(?=\{"role")', "\n" + " " * (width + 4), text)
        lines.append(f"{key:{width}}  {text}")
    return "\n".join(lines)


def page_with_current_spans():
    def block(match):
        span = last_turn(match["window"])[match["span"] == "chain"]
        return f"{match['head']}{shown(span)}\n```"

    head = r"(?P<head><!-- example: (?P<span>call|chain) under (?P<window>\w+) -->\n```text\n)"
    return re.subn(head + r".*?```", block, PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)


def test_the_page_shows_what_is_exported():
    assert page_with_current_spans() == (PAGE.read_text(encoding="utf-8"), 5)


if __name__ == "__main__":
    PAGE.write_text(page_with_current_spans()[0], encoding="utf-8")

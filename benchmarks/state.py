"""Does `max_state_bytes` hold in measured memory? The constants in ledger.py and marks.py are set from this.

Each scenario overfills a processor with default options, in a process of its own.
"""

import json
from collections.abc import Iterator

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import freshspan
from benchmarks import page
from benchmarks.meters import Discard, in_new_process, peak_bytes
from freshspan.engine.options import Options


def call(topic: int, first: int, last: int, session: bool = True) -> dict:
    """A model call with these messages of a conversation, as flat attributes and as JSON text."""
    messages = [
        {"role": "assistant" if at % 2 else "user", "content": f"{topic} {at} {'.' * 300}"}
        for at in range(first, last)
    ]
    return {
        "openinference.span.kind": "LLM",
        **({"session.id": f"session-{topic}"} if session else {}),
        "input.value": json.dumps({"messages": messages}),
        **{
            f"llm.input_messages.{index}.message.{name}": value
            for index, message in enumerate(messages)
            for name, value in message.items()
        },
    }


def short(session: bool = True) -> Iterator[dict]:
    return (call(topic, 0, length, session) for topic in range(100_000) for length in (1, 3))


def long(session: bool = True) -> Iterator[dict]:
    # A dict is emptiest just after it has grown, as it has at 342 entries.
    return (call(topic, 0, length, session) for topic in range(1_000) for length in (343, 345))


def sliding() -> Iterator[dict]:
    return (call(topic, at, at + 43) for topic in range(1_200) for at in range(0, 301, 20))


#: What each plays, and whether its requests succeed.
SCENARIOS = {
    "sessions": ("100,000 sessions of two calls, each session marked", short, True),
    "anonymous": ("100,000 conversations with no session", lambda: short(False), True),
    "long": ("1,000 sessions of 345 messages", long, True),
    "long-anonymous": ("1,000 conversations of 345 messages with no session", lambda: long(False), True),
    "sliding": ("1,200 sessions that slide over 343 messages", sliding, True),
    "outage": ("1,000 sessions of 345 messages, every request failing", long, False),
}


def measure(name: str) -> tuple[int, int]:
    _, play, succeeds = SCENARIOS[name]
    processor = freshspan.FreshnessSpanProcessor(SimpleSpanProcessor(Discard(succeeds)))
    provider = TracerProvider()
    provider.add_span_processor(processor)
    tracer, before = provider.get_tracer("state"), peak_bytes()
    for attributes in play():
        tracer.start_span("call", attributes=attributes).end()
        if name == "sessions" and "llm.input_messages.1.message.role" in attributes:
            freshspan.mark_compaction(attributes["session.id"])
    return peak_bytes() - before, len(processor._pipeline.engine.store)


def run() -> page.Sections:
    rows, cap = [], Options().max_state_bytes
    for name, (description, *_) in SCENARIOS.items():
        page.progress(f"state: {description}")
        grown, held = in_new_process(measure, name)
        rows.append([description, page.size(grown), f"{grown / cap:.0%}", f"{held:,}"])
    return {"state": page.table(["Load", "Peak memory", "Of the cap", "Ledgers held at the end"], rows)}

"""Does `max_state_bytes` hold in measured memory? The engine's estimates of its state are set from this.

Each scenario overfills a processor, in a process of its own.
"""

import json
from collections.abc import Iterator

from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import freshspan
from benchmarks import page
from benchmarks.data import Data
from benchmarks.meters import Discard, in_new_process, peak_bytes
from freshspan.demo.comparison import complete_provider

#: A quarter of the default, which fills sooner.
_CAP = 16_000_000
_KIND = "openinference.span.kind"
_FIRST_TEXT = "llm.input_messages.0.message.content"


def call(topic: int, first: int, last: int, session: bool = True) -> dict:
    """A model call with these messages of a conversation, as flat attributes and as JSON text."""
    messages = [
        {"role": "assistant" if at % 2 else "user", "content": f"{topic} {at} {'.' * 300}"}
        for at in range(first, last)
    ]
    return {
        _KIND: "LLM",
        **({"session.id": f"session-{topic}"} if session else {}),
        "input.value": json.dumps({"messages": messages}),
        **{
            f"llm.input_messages.{index}.message.{name}": value
            for index, message in enumerate(messages)
            for name, value in message.items()
        },
    }


def short(session: bool = True) -> Iterator[dict]:
    return (call(topic, 0, length, session) for topic in range(10_000) for length in (1, 3))


def long(session: bool = True) -> Iterator[dict]:
    # A dict is emptiest just after it has grown, as it has at 342 entries.
    return (call(topic, 0, length, session) for topic in range(200) for length in (343, 345))


def sliding() -> Iterator[dict]:
    return (call(topic, at, at + 43) for topic in range(300) for at in range(0, 301, 20))


def with_state() -> Iterator[dict]:
    """Chain spans that repeat a framework's state, and belong to no model call."""
    for topic in range(3_000):
        attributes = call(topic, 0, 40)
        yield {key: attributes[key] for key in ("session.id", "input.value")} | {_KIND: "CHAIN"}


def with_documents() -> Iterator[dict]:
    for topic in range(4_000):
        documents = {f"file {at}": f"{topic} {at} {'.' * 1100}" for at in range(20)}
        yield {_KIND: "TOOL", "session.id": f"session-{topic}", "output.value": json.dumps(documents)}


def with_own_instructions() -> Iterator[dict]:
    """Every session has instructions of its own, so all offer them and none is shared."""
    for topic in range(4_000):
        rules = "\n\n".join(f"Rule {at} of {topic} {'.' * 80}" for at in range(30))
        yield call(topic, 0, 2) | {"llm.input_messages.0.message.role": "system", _FIRST_TEXT: rules}


#: What each plays, and whether its requests succeed.
SCENARIOS = {
    "marked sessions of two calls": (short, True),
    "conversations of two calls with no session": (lambda: short(False), True),
    "sessions of 345 messages": (long, True),
    "conversations of 345 messages with no session": (lambda: long(False), True),
    "sessions that slide over 343 messages": (sliding, True),
    "sessions of chain spans with state": (with_state, True),
    "sessions of tool spans with long strings": (with_documents, True),
    "sessions of 345 messages, every request failing": (long, False),
    "sessions that offer instructions of their own": (with_own_instructions, True),
}


def measure(name: str) -> int:
    play, succeeds = SCENARIOS[name]
    options = {"window": "delta", "share_within": "service"} if play is with_own_instructions else {}
    stock = SimpleSpanProcessor(Discard(succeeds))
    processor = freshspan.FreshnessSpanProcessor(stock, max_state_bytes=_CAP, **options)
    provider = complete_provider("benchmark")
    provider.add_span_processor(processor)
    tracer, before = provider.get_tracer("state"), peak_bytes()
    for attributes in play():
        tracer.start_span("call", attributes=attributes).end()
        if play is short and "llm.input_messages.1.message.role" in attributes:
            freshspan.mark_compaction(attributes["session.id"])
    return peak_bytes() - before


def run(_: Data) -> page.Sections:
    peaks = []
    for name in SCENARIOS:
        peaks.append(in_new_process(measure, name))
        page.progress(f"state: {name}: {peaks[-1] / _CAP:.0%} of the cap")
    return {
        "state": f"Under {len(peaks)} loads that overfill a `max_state_bytes` of {page.size(_CAP)}, "
        f"peak memory rose by at most {page.size(max(peaks))}."
    }

"""Fuzz the parsers of texts and layouts, and restoring: `python scripts/fuzz.py [SECONDS] [SEED]`.

A case is one conversation of odd texts, or the sessions of a service that shares instructions and tools,
whose spans are then reordered and deleted. Last, each span's layout is spoiled in turn.

The standard library's parser is the judge of what is valid JSON. A failure prints the seed of its
case, which `python scripts/fuzz.py 0 SEED` runs alone.
"""

import base64
import json
import logging
import sys
import time
import zlib
from itertools import count
from pathlib import Path
from random import Random

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import freshspan
from freshspan.layout import VERSION
from freshspan.layout.dictionaries import DICTIONARIES
from freshspan.restoring import holders_of
from freshspan.sdk.spans import view

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import fleets
from support.downstream import with_content
from support.texts import Values

NAMES = ["messages", "tools", "system", "input", "config", "ev", "role", "content", "a b", "é", "*"]
ROLES = ["system", "user", "assistant", "tool", "other"]
TEXTS = [
    "",
    "yes",
    '"], {',
    "\\",
    "é😀",
    "\n",
    "long " * 20,
    "longer\n" * 60,
    "Setup(input=[M(role='user', text='a, b'), M()])",
]
NUMBERS = ["0", "-1.50", "1e400", "NaN", "true", "null"]
NOISE = [*'[]{},:"\\ \n1', "\ud800", "\\u006d", '"messages": [', ", "]
ODD_VALUES = [-1, 0, 1, 2, 10**5, 10**30, "", "x", ",", "messages", "flat", "repr", "events", [], [0], None]


class RaiseOnError(logging.Handler):
    """freshspan survives a fault of its own by logging an error."""

    def emit(self, record):
        assert record.levelno < logging.ERROR, record.getMessage()


class Writer:
    """Random JSON text, with random white space."""

    def __init__(self, random):
        self.random = random

    def join(self, brackets, parts):
        spaces = (self.random.choice(["", "", " ", "\r\n\t"]) for _ in count())
        inside = ",".join(f"{next(spaces)}{part}{next(spaces)}" for part in parts) or next(spaces)
        return brackets[0] + inside + brackets[1]

    def string(self, choices):
        return json.dumps(self.random.choice(choices), ensure_ascii=self.random.random() < 0.5)

    def value(self, depth):
        kind, width = self.random.randrange(4 if depth else 2), self.random.randrange(4)
        if kind < 2:
            return self.string(TEXTS) if kind else self.random.choice(NUMBERS)
        if kind == 2:
            return self.join("[]", [self.value(depth - 1) for _ in range(width)])
        return self.join("{}", [self.member(depth - 1) for _ in range(width)])

    def member(self, depth):
        return f"{self.string(NAMES)}:{self.value(depth)}"

    def message(self):
        if self.random.random() < 0.1:
            return self.value(2)
        return self.join("{}", [f'"role": {self.string(ROLES)}', f'"content": {self.value(2)}'])


def requests(random):
    """The `input.value` of each call of one conversation. Some are spoiled."""
    writer = Writer(random)
    members = [writer.member(3) for _ in range(random.randrange(4))]
    at, shape = random.randint(0, len(members)), random.choice(["%s", "%s", "[%s]", '"Setup(input=%s)"'])
    messages, spacing_seed = [], random.random()
    for _ in range(random.randint(2, 7)):
        for _ in range(random.randint(0, 3)):
            messages.append(writer.message() if shape[0] != '"' else f"M(role='{random.choice(ROLES)}')")
        if messages and random.random() < 0.2:
            del messages[random.randrange(len(messages))]
        # Mostly the same spacing as before, so that the start of the list repeats.
        steady = Writer(Random(spacing_seed if random.random() < 0.9 else random.random()))
        if shape[0] == '"':
            history = '"ev": ' + shape % f"[{', '.join(messages)}]"
        else:
            history = '"messages": ' + shape % steady.join("[]", messages)
        text = steady.join("{}", [*members[:at], history, *members[at:]])
        while random.random() < 0.25:
            cut = random.randrange(len(text) + 1)
            text = text[:cut] + random.choice(["", *NOISE]) + text[cut + random.randrange(3) :]
        yield text


def is_json(text):
    try:
        json.loads(text.encode().decode(), strict=False)
    except ValueError:
        return False
    return True


def pieced_texts(random):
    """Values that repeat each other's parts, at any escaping. Some are spoiled."""
    values = Values(random)
    for _ in range(random.randint(2, 9)):
        text = values.attribute()
        while random.random() < 0.15:
            cut = random.randrange(len(text) + 1)
            text = text[:cut] + random.choice([*"[](){},'\"\\\n", ""]) + text[cut + random.randrange(3) :]
        yield text


def check_round_trip(random, kind, texts):
    """Each text restores byte for byte, and JSON that is an object or an array stays JSON."""
    sink, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    window = random.choice(["turn", "delta"])
    provider.add_span_processor(freshspan.FreshnessSpanProcessor(SimpleSpanProcessor(sink), window=window))
    for text in texts:
        attributes = {"openinference.span.kind": kind, "session.id": "s", "input.value": text}
        provider.get_tracer("fuzz").start_span("call", attributes=attributes).end()
    spans = sink.get_finished_spans()
    for text, span, restored in zip(texts, spans, freshspan.restore(spans), strict=True):
        assert restored.attributes["input.value"] == text
        if is_json(text) and text.startswith(("{", "[")):
            assert is_json(span.attributes["input.value"])
    return spans


def mutated_shape(shape, random):
    at = random.randrange(len(shape) + 1)
    noise = random.choice([*"+.=~-moarslgjJpPvV), ", "", "2", "99999"])
    return shape[:at] + noise + shape[at + random.randrange(2) :]


def mutated(value, random):
    if isinstance(value, str) and random.random() < 0.7:
        return mutated_shape(value, random)
    if not isinstance(value, list) or not value or random.random() < 0.15:
        return (
            value + random.choice([-1, 1])
            if type(value) is int and random.random() < 0.5
            else random.choice(ODD_VALUES)
        )
    at = random.randrange(len(value))
    inner = random.choice([[], [value[at]] * 2, *[[mutated(value[at], random)]] * 6])
    return [*value[:at], *inner, *value[at + 1 :]]


def spoiled_layout(attributes, random):
    """The layout with a character changed, or with its content changed and a checksum to match."""
    text, ledger = attributes["freshspan.layout"], attributes.get("freshspan.ledger", "")
    if random.random() < 0.2:
        at = random.randrange(len(text))
        return text[:at] + random.choice(["", "A", "_", "=", "é"]) + text[at + 1 :]
    packed = base64.urlsafe_b64decode(text[2:] + "==")
    content = json.loads(zlib.decompressobj(-15, DICTIONARIES[VERSION]).decompress(packed[8:]))
    body, deflater = json.dumps(mutated(content, random)).encode(), zlib.compressobj(wbits=-15)
    checksum = packed[:4] + zlib.crc32(ledger.encode() + body).to_bytes(4, "big")
    packed = checksum + deflater.compress(body) + deflater.flush()
    return f"{VERSION}:{base64.urlsafe_b64encode(packed).decode()}"


def check_layouts(spans, random):
    """Whatever a layout says, `restore` returns."""
    for at, span in enumerate(spans):
        if "freshspan.layout" in span.attributes:
            attributes = {**span.attributes, "freshspan.layout": spoiled_layout(span.attributes, random)}
            spoiled = with_content(span, attributes, span.events)
            restored = freshspan.restore([*spans[:at], spoiled, *spans[at + 1 :]], partial=True)
            assert "freshspan.layout" not in restored[at].attributes
            holders_of(view(spoiled))


def check_case(random):
    """Return the case's spans as they were exported."""
    if random.random() < 0.1:
        spans = fleets.check(random)
    else:
        kind = random.choice(["LLM", "LLM", "CHAIN", "AGENT"])
        texts = random.choice([requests, pieced_texts])(random)
        spans = check_round_trip(random, kind, list(texts))
    check_layouts(spans, random)
    return spans


def main(seconds=60.0, first_seed=0):
    logger = logging.getLogger("freshspan")
    logger.addHandler(RaiseOnError())
    logger.propagate = False
    deadline, bounded = time.monotonic() + seconds, 0
    for cases, seed in enumerate(count(int(first_seed)), 1):
        try:
            spans = check_case(Random(seed))
        except Exception:
            print(f"seed {seed} failed", file=sys.stderr)
            raise
        bounded += sum("freshspan.layout" in span.attributes for span in spans)
        if time.monotonic() >= deadline:
            print(f"{cases:,} cases, {bounded:,} bounded spans and as many spoiled layouts: no fault")
            print(f"Among the services' spans: {dict(fleets.seen)}")
            return


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))

"""Look for rare faults, for longer than CI can. Exits 1 if it finds one. Needs the `test` extra.

    python scripts/soak.py [--only stock machine threads] [--minutes 5] [--seed N]

stock    Runs the stock processor and freshspan side by side, each in a process of its own, over real HTTP and
         gRPC on loopback, through outages, slowness, size limits and bursts. It takes about ten minutes.
machine  Runs the state machine of the tests with new seeds and longer runs, for `--minutes`.
threads  Plays odd traffic through one long-lived batch processor, with a small queue, small requests, a small
         memory cap and an exporter that often fails, for `--minutes`.
"""

import argparse
import gc
import logging
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count, islice, product
from pathlib import Path

import hypothesis
from hypothesis.stateful import run_state_machine_as_test
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

import freshspan
from freshspan.layout.pieces import shapes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import machine, side_by_side, traffic
from support.rig import Sink, assert_same, wire_bytes
from support.stage import AGENT

THREADS, MAX_REQUEST_BYTES = 6, 30_000
SHAPES = [shape for shape in traffic.SHAPES if shape not in (traffic.early_document, traffic.early_image)]


class Faults(logging.Handler):
    """freshspan survives its own faults by logging an error."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


def rounds(seconds, faults):
    deadline = time.monotonic() + seconds
    for number in count():
        yield number
        assert not faults.messages, faults.messages
        if time.monotonic() > deadline:
            return


def soak_machine(seconds, seed, faults):
    settings = hypothesis.settings(
        max_examples=30,
        stateful_step_count=120,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    for number in rounds(seconds, faults):
        run_state_machine_as_test(hypothesis.seed(seed + number)(machine.Conversations), settings=settings)
    print(f"state machine: {dict(machine.seen)}", flush=True)


def converse(tracer, seed):
    chance = random.Random(seed)
    form, session = chance.choice(list(machine.FORMS.values())), chance.choice([None, seed, seed])
    with tracer.start_as_current_span("agent", attributes=AGENT) if not session else nullcontext():
        for history in islice(chance.choice(SHAPES)(), chance.randrange(30), chance.randrange(31, 80)):
            attributes, events = form(history)
            with tracer.start_as_current_span("call", attributes=attributes) as span:
                if session:
                    span.set_attribute("session.id", session)
                for event in events:
                    span.add_event(*event)
                if chance.random() < 0.03:
                    freshspan.mark_compaction()
            if chance.random() < 0.02:
                tracer.start_span("abandoned", attributes=AGENT)
            time.sleep(chance.random() / 100)


def soak_threads(seconds, seed, faults):
    chance, totals, objects = random.Random(seed), Counter(), []
    sink, stock = Sink(lambda *_: chance.choice(["ok"] * 17 + ["fail", "raise", "store and fail"])), Sink()
    batching = BatchSpanProcessor(sink, max_queue_size=24, max_export_batch_size=8, schedule_delay_millis=20)
    provider = TracerProvider()
    provider.add_span_processor(
        freshspan.FreshnessSpanProcessor(batching, max_request_bytes=MAX_REQUEST_BYTES, max_state_bytes=10**6)
    )
    provider.add_span_processor(SimpleSpanProcessor(stock))
    tracer = provider.get_tracer("soak")
    sys.setswitchinterval(1e-4)
    for number in rounds(seconds, faults):
        seeds = [f"{seed}-{number}-{each}" for each in range(2 * THREADS)]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(converse, [tracer] * len(seeds), seeds))
        provider.force_flush()
        # A span that cannot shrink goes alone.
        assert all(len(spans) == 1 or wire_bytes(spans) <= MAX_REQUEST_BYTES for spans in sink.requests)
        for spans in (sink.stored, sink.delivered):
            restored = freshspan.restore(spans)
            assert_same(restored, stock.delivered)
        totals.update(ended=len(stock.delivered), restored=len(restored), requests=len(sink.requests))
        for spans in (
            sink.requests,
            sink.stored,
            sink.delivered,
            stock.requests,
            stock.stored,
            stock.delivered,
        ):
            spans.clear()
        restored.clear()
        # Restoring keeps the layouts that it read last.
        shapes._read_short.cache_clear()
        shapes._read_long.cache_clear()
        gc.collect()
        objects.append(len(gc.get_objects()))
    provider.shutdown()
    print(
        f"threads: {dict(totals)}; live objects {objects[0]:,} after the first round, {objects[-1]:,} at last"
    )
    # The first half fills the caches.
    assert objects[-1] < objects[len(objects) // 2] + 5000, "something leaks"


def soak_stock(scenarios):
    print(f"{'':28}{'spans':>7}{'delivered':>20}{'seconds blocked':>20}{'requests':>20}")
    print(f"{'':35}" + f"{'stock':>10}{'freshspan':>10}" * 3)
    worse = []
    for name, transport in product(scenarios, side_by_side.TRANSPORTS):
        stock, ours = side_by_side.run(name, transport)
        # It takes one round trip to learn that a backend is slow.
        allowed = 1.3 * stock.blocked + 1 + side_by_side.SCENARIOS[name].latency
        # Waiting longer is no fault where the stock processor saved the time by losing the spans.
        is_slower = ours.blocked > allowed and ours.delivered <= stock.delivered
        is_worse = is_slower or ours.delivered < 0.99 * stock.delivered
        print(
            f"{name:22}{transport:6}{ours.ended:7}{stock.delivered:10}{ours.delivered:10}{stock.blocked:10.1f}"
            f"{ours.blocked:10.1f}{stock.requests:10}{ours.requests:10}{'  WORSE' * is_worse}",
            flush=True,
        )
        worse += [f"{name} over {transport}"] * is_worse
    assert not worse, f"worse than stock: {', '.join(worse)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts, scenarios = ["stock", "machine", "threads"], list(side_by_side.SCENARIOS)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--scenarios", nargs="+", choices=scenarios, default=scenarios)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}", flush=True)
    logging.getLogger().addHandler(faults := Faults())
    if "stock" in arguments.only:
        soak_stock(arguments.scenarios)
    for name, soak in (("machine", soak_machine), ("threads", soak_threads)):
        if name in arguments.only:
            soak(arguments.minutes * 60, arguments.seed, faults)
    print("no fault found")


if __name__ == "__main__":
    main()

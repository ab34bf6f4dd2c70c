"""Real clients and Collectors in front of the proxy, and real backends behind it."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import servers
from support.backends import RealJaeger, RealPhoenix, wait_until
from support.chat import assistant, system, user
from support.proxy import running_proxy
from support.proxy_ends import Recorder, Reply, post, scripted_backend

ROOT = Path(__file__).parents[3]
SAMPLER, BALANCER = re.findall(
    r"^```yaml\n(.*?)^```", (ROOT / "docs/proxy.md").read_text("utf-8"), re.S | re.M
)
PROMPT_KEYS = ("llm.input_messages.", "input.value")


@pytest.fixture(params=[RealPhoenix, RealJaeger])
def real(request):
    return request.param()


def in_front_of(real, *flags):
    return running_proxy(real.url, "--otlp", real.otlp_url, *flags)


def environment(real):
    names = ",".join(f"{key}={value}" for key, value in real.resource.attributes.items())
    return {"PATH": os.environ["PATH"], "OTEL_RESOURCE_ATTRIBUTES": names}


def prompts(spans, keys=PROMPT_KEYS):
    """By span id, for the spans that have one."""
    found = {
        span.context.span_id: {
            # Phoenix turns tuples into lists.
            key: json.dumps(value)
            for key, value in span.attributes.items()
            if key.startswith(keys)
        }
        for span in spans
    }
    return {span_id: prompt for span_id, prompt in found.items() if prompt}


@pytest.fixture(scope="module")
def node_example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node") / "example"
    shutil.copytree(ROOT / "examples/typescript", folder, ignore=shutil.ignore_patterns("node_modules"))
    for command in (["install", "--no-audit", "--no-fund"], ["run", "check"]):
        subprocess.run(["npm", *command], cwd=folder, check=True)
    return folder


@pytest.mark.servers
@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_the_typescript_example(node_example, real, protocol):
    with in_front_of(real, "--window", "delta") as proxy, scripted_backend() as tap:
        # The tap keeps the originals, and hands each request to the proxy as it came.
        tap.rule = lambda request: Reply(
            post(proxy, request.raw, {"Content-Type": request.headers["Content-Type"]}).status_code
        )
        settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": tap.url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        subprocess.run(["npm", "start"], cwd=node_example, env=environment(real) | settings, check=True)
        assert proxy.metric('spans_bounded_total{freshness="stale"}') >= 23
        assert proxy.metric("proxy_bytes_out_total") < 0.7 * proxy.metric("proxy_bytes_in_total")
    assert {request.headers["Content-Type"][-4:] for request in tap.requests} == {protocol[-4:]}
    originals = tap.stored()
    # Each of the 12 turns has two model calls, each in a step, a tool call and a span around them.
    sent = prompts(originals, "gen_ai.input.messages")
    assert (len(originals), len(sent)) == (72, 36)
    real.wait_for(72)
    assert prompts(real.source.fetch(), "gen_ai.input.messages") == sent


def chat(workers, session, turns=24):
    """The workers take turns, as they would behind a load balancer."""
    history = [system()]
    for turn in range(turns):
        worker = workers[turn % len(workers)]
        history.append(user(f"Question {turn} of {session}. " * 20))
        print(json.dumps([session, history]), file=worker.stdin, flush=True)
        history.append(assistant(json.loads(worker.stdout.readline())))


def assert_four_workers_cost_about_as_much_as_one(proxy, env):
    """Returns the original spans."""
    command = [sys.executable, Path(__file__).with_name("worker.py"), f"{proxy.url}/v1/traces"]
    env = env | {"PYTHONPATH": str(ROOT / "tests")}
    with scripted_backend() as originals, ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [
            stack.enter_context(subprocess.Popen([*command, f"{originals.url}/v1/traces"], env=env, **pipes))
            for _ in range(4)
        ]
        chat(workers[:1], "1")
        with_one = proxy.metric("proxy_bytes_out_total")
        chat(workers, "4")
        with_four = proxy.metric("proxy_bytes_out_total") - with_one
    assert with_four <= 1.1 * with_one
    assert with_one + with_four < proxy.metric("proxy_bytes_in_total") / 3
    assert len(prompts(originals.stored())) == 48
    return originals.stored()


def test_four_workers(proxy, backend):
    backend.assert_holds(assert_four_workers_cost_about_as_much_as_one(proxy, {}))


@pytest.mark.servers
def test_four_workers_into_a_real_backend(real):
    with in_front_of(real) as proxy:
        originals = assert_four_workers_cost_about_as_much_as_one(proxy, environment(real))
    real.wait_for(len(originals))
    assert prompts(real.source.fetch()) == prompts(originals)


@pytest.mark.servers
def test_every_prompt_that_a_tail_sampler_keeps_restores(real):
    (address,), recorder = servers.free_addresses(1), Recorder(real.resource.attributes)
    sampler = SimpleNamespace(url=f"http://{address}")
    with in_front_of(real) as proxy, servers.collector(SAMPLER, address, LISTEN=address, PROXY_URL=proxy.url):
        for turn in range(1, 61):
            assert post(sampler, [recorder.call(turn, f"s{number}", 50) for number in range(5)]).ok
        # The sampler decides in order of arrival, so once one of these is kept it has decided on every call.
        last = [recorder.web_request() for _ in range(200)]
        assert post(sampler, last).ok
        wait_until(lambda: real.count() and "GET" in {s.name for s in real.source.fetch(partial=True)}, "it")
        wait_until(lambda: len(prompts(real.source.fetch(partial=True))) == calls_bounded(proxy), "the calls")
        assert proxy.metric('spans_bounded_total{freshness="stale"}') > 0
    kept = prompts(real.source.fetch())
    assert 10 <= len(kept) <= 60
    assert kept.items() <= prompts(recorder.spans).items()


def calls_bounded(proxy):
    return sum(proxy.metric(f'spans_bounded_total{{freshness="{each}"}}') for each in ("fresh", "stale"))


@pytest.mark.servers
def test_one_of_two_proxies_is_killed_behind_the_load_balancing_exporter(real):
    address, first, second = servers.free_addresses(3)
    balancer, recorder = SimpleNamespace(url=f"http://{address}"), Recorder(real.resource.attributes)
    sessions = [[recorder.call(turn, f"s{number}") for turn in range(1, 13)] for number in range(16)]
    refusals, midway = [], threading.Event()

    def send(spans):
        def is_acknowledged(span):
            response = post(balancer, [span])
            refusals.extend([] if response.ok else [response.status_code])
            return response.ok

        for turn, span in enumerate(spans):
            wait_until(lambda span=span: is_acknowledged(span), "a proxy")
            if turn == 5:
                midway.set()

    with ExitStack() as stack:
        doomed, survivor = (
            stack.enter_context(in_front_of(real, "--grpc-listen", a)) for a in (first, second)
        )
        variables = {"LISTEN": address, "PROXY_1": first, "PROXY_2": second}
        stack.enter_context(servers.collector(BALANCER, address, program="TEST_BALANCER", **variables))
        with ThreadPoolExecutor(len(sessions)) as threads:
            clients = [threads.submit(send, spans) for spans in sessions]
            assert midway.wait(120)
            assert calls_bounded(doomed) > 0
            doomed.process.kill()
            doomed.process.wait()
            stack.enter_context(in_front_of(real, "--grpc-listen", first))
        assert [client.exception() for client in clients] == [None] * len(sessions)
        assert calls_bounded(survivor) > 0
    assert set(refusals) == {503}
    wait_until(lambda: real.count() and len(prompts(real.source.fetch(partial=True))) == 16 * 12, "the calls")
    assert prompts(real.source.fetch()) == prompts(recorder.spans)

"""Many short sessions that share their instructions and tools, through the proxy into a real Phoenix."""

import json
import secrets

import pytest
import requests
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from support import servers, shop
from support.backends import RealPhoenix
from support.chat import assistant, system, user
from support.phoenix_api import examples_of, new_dataset
from support.proxy import running_proxy
from support.rig import Rig
from support.twin_answers import ask, differences, spans_of
from support.twin_traffic import send, wait_until_stored

pytestmark = pytest.mark.servers

SESSIONS = 200
PROJECT = f"fleet-{secrets.token_hex(4)}"


def sessions():
    """Of one to three calls, in both forms, with instructions from a template."""
    rig = Rig(
        provider=TracerProvider(resource=Resource({"openinference.project.name": PROJECT})), window="full"
    )
    for number in range(SESSIONS):
        stack = shop.GenAI if number % 2 else shop.Flat
        history = [system(f"{shop.INSTRUCTIONS}\n{shop.POLICY}\nThe customer is number {number}.")]
        for question, answer in shop.TURNS[: 1 + number % 3]:
            history.append(user(question))
            rig.emit(stack.call(history, assistant(answer)) | {"session.id": f"{PROJECT}-{number}"})
            history.append(assistant(answer))
    return rig.stock.delivered


@pytest.fixture(scope="module")
def urls():
    """Of the Phoenix with the whole spans, of the proxy, and of the Phoenix behind it."""
    spans, bounded = sessions(), servers.setting("TEST_PHOENIX_URL")
    with (
        servers.phoenix() as whole,
        running_proxy(bounded, "--window", "delta", "--share-within", "service") as proxy,
    ):
        for sent_to, stored_at in ((whole.url, whole.url), (proxy.url, bounded)):
            send(sent_to, spans)
            wait_until_stored(stored_at, PROJECT, len(spans))
        yield whole.url, proxy.url, bounded


def test_every_span_equals_its_twin(urls):
    whole, proxy, bounded = urls
    assert differences(whole, proxy, PROJECT, pages=3)[:10] == []
    assert len(spans_of(bounded, PROJECT, "spanId", "'Rule 7:' in llm.input_messages")) < SESSIONS / 5


def test_a_download_of_one_session_is_whole(urls):
    def download(url):
        session = {"attribute": f"session.id:{json.dumps(f'{PROJECT}-{SESSIONS - 1}')}"}
        spans = requests.get(f"{url}/v1/projects/{PROJECT}/spans", session).json()["data"]
        return {span["context"]["span_id"]: span["attributes"] for span in spans}

    whole, restored, stored = map(download, urls)
    assert restored == whole != stored


def test_a_dataset_gets_the_instructions_and_tools(urls):
    def example(url):
        phoenix = RealPhoenix(PROJECT)
        phoenix.url = url
        dataset = new_dataset(phoenix)
        (span,) = spans_of(url, PROJECT, "id", f"session.id == '{PROJECT}-{SESSIONS - 2}'")
        mutation = """mutation ($dataset: ID!, $span: ID!) {
          addSpansToDataset(input: {datasetId: $dataset, spanIds: [$span]}) {__typename}
        }"""
        ask(url, mutation, dataset=dataset, span=span["id"])
        return examples_of(phoenix, dataset)

    whole, restored, stored = map(example, urls)
    assert restored == whole != stored

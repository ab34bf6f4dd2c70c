"""Each way to search a real Phoenix through the proxy. The twin test does so on real frameworks' spans."""

import json
from functools import partial

import pytest
import requests

from support import shop
from support.backends import RealPhoenix
from support.chat import dialogue, llm_attributes
from support.proxy import running_proxy
from support.servers import setting
from support.twin_searches import found_by
from support.twins import Twins

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def proxy_url():
    with running_proxy(setting("TEST_PHOENIX_URL")) as proxy:
        yield proxy.url
        assert "rewritten" not in proxy.output


@pytest.fixture(scope="module")
def agent(proxy_url):
    return Twins(RealPhoenix, proxy_url, partial(shop.converse, stack=shop.Flat, session="s"))


@pytest.fixture(scope="module")
def calls(proxy_url):
    """Four model calls, each a trace of its own."""

    def play(rig):
        for turn in range(1, 5):
            rig.emit(llm_attributes(dialogue(turn, padding=300), session="s"))

    return Twins(RealPhoenix, proxy_url, play)


def search(view, condition, backend):
    return sorted(found_by(backend.url, backend.name, view, condition))


def turns_found(calls, condition):
    traces = [calls.ids_of(each, calls.bounded)[0] for each in calls.originals]
    return sorted(traces.index(each) + 1 for each in search("Spans", condition, calls.bounded))


def test_a_question_is_found_where_it_is_asked_and_not_in_is_the_opposite(calls):
    assert turns_found(calls, "'Q3...' in input.value") == [3]
    assert turns_found(calls, "'q3...' not in input.value") == [1, 2, 4]
    assert turns_found(calls, "not ('q3...' in input.value)") == [1, 2, 4]
    assert turns_found(calls, "'q3...' in input.value and span_kind == 'TOOL'") == []


@pytest.mark.parametrize(
    ("view", "name"), [("Traces", "output"), ("Sessions", "any_output"), ("Sessions", "last_output")]
)
@pytest.mark.parametrize("operator", ["in", "not in"])
def test_a_tools_result_in_the_state_of_root_spans(agent, view, name, operator):
    agent.assert_same(partial(search, view, f"'order 1042, check 3' {operator} {name}"))


def test_a_text_that_is_on_the_other_side_is_not_found(agent):
    assert agent.both(partial(search, "Sessions", f"{shop.TURNS[-1][1]!r} in any_input")) == [[], []]
    assert agent.both(partial(search, "Sessions", "'order 1042, check 3' in first_input")) == [[], []]


def test_a_filter_in_the_query_itself_and_a_count(agent):
    condition = json.dumps("'order 1042, check 3' in any_output")
    counts = agent.assert_same(
        lambda backend: backend.ask(f"sessionCount(sessionFilterCondition: {condition})")
    )
    assert counts == {"sessionCount": 1}


@pytest.mark.parametrize(("route", "name", "count"), [("traces", "output", 3), ("sessions", "any_output", 1)])
def test_the_rest_api(agent, route, name, count):
    def listed(backend):
        condition = {"filter": f"'order 1042, check 3' in {name}"}
        return len(
            requests.get(f"{backend.url}/v1/projects/{backend.name}/{route}", condition).json()["data"]
        )

    assert agent.assert_same(listed) == count


def test_the_clients_where(calls):
    from phoenix.client.types.spans import SpanQuery

    frame = calls.bounded.dataframe(query=SpanQuery().where("'q1...' in input.value").select("name"))
    assert list(frame.index) == [calls.ids_of(calls.originals[0], calls.bounded)[1]]
    frame = calls.bounded.dataframe(query=SpanQuery().where("'q3...' in input.value").select("input.value"))
    assert list(frame["input.value"]) == [calls.originals[2].attributes["input.value"]]


def test_a_wrong_filter_gets_phoenixs_own_error(calls):
    query = """query ($name: String!, $it: String) {
      getProjectByName(name: $name) {recordCount(filterCondition: $it)}
    }"""
    body = {"query": query, "variables": {"name": calls.bounded.name, "it": "'q3' in input.value and 5"}}
    with running_proxy(calls.direct_url) as proxy:
        proxied, direct = (
            requests.post(f"{url}/graphql", json=body).json() for url in (proxy.url, calls.direct_url)
        )
    assert proxied == direct
    assert direct["errors"]

"""Phoenix's APIs give the same for bounded spans through the proxy as for whole ones at its own address."""

import json
import re
from functools import partial

import pytest
import requests
from opentelemetry.trace import set_span_in_context

from support import shop
from support.backends import RealPhoenix
from support.chat import dialogue, llm_attributes
from support.forms import FORMS, sdk_keeps_structured_values
from support.phoenix_api import examples_of, graphql, new_dataset
from support.proxy import running_proxy
from support.servers import setting
from support.twin_answers import ask, spans_of
from support.twins import Twins

pytestmark = pytest.mark.servers

CONTENT = """
  attributes metadata events { name message timestamp attributes }
  input { value truncatedValue mimeType } output { value truncatedValue mimeType }
  asExampleRevision { input output metadata }
"""


@pytest.fixture(scope="module")
def proxy_url():
    with running_proxy(setting("TEST_PHOENIX_URL")) as proxy:
        yield proxy.url
        assert "not restored" not in proxy.output


@pytest.fixture(scope="module", params=list(shop.STACKS))
def twins(request, proxy_url):
    return Twins(
        RealPhoenix, proxy_url, partial(shop.converse, stack=shop.STACKS[request.param], session="s")
    )


def spans(backend, fields=CONTENT):
    """Their ids are not selected, unless `fields` does so."""
    edges = backend.ask(
        f"spans(first: 1000, sort: {{col: startTime, dir: asc}}) {{edges {{node {{{fields}}}}}}}"
    )
    nodes = [edge["node"] for edge in edges["spans"]["edges"]]
    # The order of an object's members varies from span to span in Phoenix.
    return [
        node | {name: json.loads(node[name]) for name in ("attributes", "metadata") if node.get(name)}
        for node in nodes
    ]


def span_dicts(backend, **filters):
    return sorted(backend.span_dicts(**filters), key=lambda span: span["start_time"])


def table(frame):
    """A dataframe as plain data. The order of its columns varies in Phoenix."""
    types = {name: str(kind) for name, kind in frame.dtypes.items()}
    rows = json.loads(frame.to_json(orient="records", date_format="iso", date_unit="us"))
    return list(frame.index.names), list(frame.index), types, rows


def add_in_bulk(backend):
    dataset, ids = new_dataset(backend), [span["id"] for span in spans(backend, "id")]
    mutation = """mutation Add($dataset: ID!, $ids: [ID!]!) {
      addSpansToDataset(input: {datasetId: $dataset, spanIds: $ids}) {dataset {exampleCount}}
    }"""
    return graphql(backend, mutation, dataset=dataset, ids=ids), examples_of(backend, dataset)


def assert_all_read_the_same(twins):
    for read in (spans, span_dicts, lambda backend: table(backend.dataframe())):
        twins.assert_same(read)


def test_the_fields_of_spans_and_the_clients_results(twins):
    assert_all_read_the_same(twins)


@pytest.mark.parametrize(
    "name", ["one event per message", "JSON in an event", "structured values", "gen_ai.prompt.N"]
)
def test_other_forms_of_history(proxy_url, name):
    if FORMS[name].is_structured and not sdk_keeps_structured_values():
        pytest.skip("this SDK drops structured values")

    def play(rig):
        with rig.agent():
            for turn in range(1, 5):
                rig.emit(*FORMS[name].write(dialogue(turn, padding=100)))

    twins = Twins(RealPhoenix, proxy_url, play)
    assert_all_read_the_same(twins)
    twins.assert_same(otlp_download)


def test_spans_that_carried_a_large_history_ahead_are_not_listed(proxy_url):
    def play(rig):
        rig.emit(llm_attributes(dialogue(12, padding=3000), session="s"))

    twins = Twins(RealPhoenix, proxy_url, play, max_request_bytes=50_000)
    assert len(twins.assert_same(span_dicts)) == 1 < len(twins.rig.spans)
    twins.assert_same(lambda backend: table(backend.dataframe())[-1])


def test_one_span_by_itself(twins):
    last_call = twins.originals[-2]
    (span,) = twins.assert_same(lambda each: span_dicts(each, span_ids=[twins.ids_of(last_call, each)[1]]))
    assert span["attributes"]["llm.input_messages.1.message.content"] == shop.TURNS[0][0]


def otlp_download(backend):
    page = requests.get(f"{backend.url}/v1/projects/{backend.name}/spans/otlpv1").json()
    ordered = sorted(page["data"], key=lambda span: span["start_time_unix_nano"])
    return [
        span | {"attributes": {each["key"]: each["value"] for each in span["attributes"]}} for span in ordered
    ]


def test_the_otlp_download(twins):
    twins.assert_same(otlp_download)


def test_aliases_fragments_and_a_get_request(twins):
    query = """query ($id: String!, $yes: Boolean!) {
      it: getSpanByOtelId(spanId: $id) { ...Call input { ...Text mimeType @skip(if: $yes) } }
    }
    fragment Call on Span { output: input { value: truncatedValue } trace { rootSpan { input { value } } } }
    fragment Text on SpanIOValue { truncatedValue: value }"""

    def read(backend):
        variables = json.dumps({"id": twins.ids_of(twins.originals[-2], backend)[1], "yes": True})
        return requests.get(f"{backend.url}/graphql", {"query": query, "variables": variables}).json()

    assert "errors" not in twins.assert_same(read)


def test_a_wrong_query_gets_phoenixs_own_error(twins):
    body = {"query": '{ getSpanByOtelId(spanId: "1") { attributes nonsense } }'}
    direct, proxied = (
        requests.post(f"{each.url}/graphql", json=body) for each in (twins.stock, twins.bounded)
    )
    assert (proxied.status_code, proxied.json()) == (direct.status_code, direct.json())


def test_a_sessions_first_input_and_last_output(twins):
    fields = "firstInput {value truncatedValue} lastOutput {value truncatedValue}"
    twins.assert_same(lambda backend: backend.ask(f"sessions(first: 5) {{edges {{node {{{fields}}}}}}}"))


QUERIES = {
    "columns": lambda q: q.select("input.value", "llm.input_messages", "llm.tools", "metadata", "name"),
    "renamed": lambda q: (
        q.where("span_kind == 'LLM'").select("llm.input_messages").rename(**{"llm.input_messages": "prompt"})
    ),
    "subscripts": lambda q: q.select("attributes['llm']['input_messages'][2]", "metadata['shop']"),
    "another index": lambda q: q.select("llm.input_messages", "output.value").with_index("trace_id"),
    "exploded messages": lambda q: q.select("name").explode("llm.input_messages", text="message.content"),
    "exploded tools": lambda q: q.explode("llm.tools"),
    "concatenated": lambda q: q.select("input.value").concat("llm.input_messages", text="message.content"),
}
DOCUMENT_QUERIES = [
    lambda q: q.where("span_kind == 'RETRIEVER'").explode("retrieval.documents", text="document.content"),
    lambda q: q.select("input.value").concat("retrieval.documents", text="document.content"),
    lambda q: q.select("name", "llm.token_count.total"),
    lambda q: q.where("name == 'none'").select("input.value"),
    lambda q: q.where("name == 'none'").explode("llm.tools"),
]


def queried(build, backend):
    from phoenix.client.types.spans import SpanQuery

    return table(backend.dataframe(query=build(SpanQuery())))


@pytest.mark.parametrize("name", QUERIES)
def test_dataframe_queries(twins, name):
    twins.assert_same(partial(queried, QUERIES[name]))


def test_dataframes_of_documents_of_counts_and_of_nothing(twins):
    for build in DOCUMENT_QUERIES:
        stock, restored = twins.both(partial(queried, build))
        assert restored == stock


def test_adding_spans_to_a_dataset_in_bulk(twins):
    twins.assert_same(add_in_bulk)


def test_bulk_examples_keep_their_annotations(proxy_url):
    twins = Twins(RealPhoenix, proxy_url, partial(shop.converse, stack=shop.Flat, session="s"))
    for backend in (twins.stock, twins.bounded):
        span_id = twins.ids_of(twins.originals[-2], backend)[1]
        backend.client.spans.add_span_annotation(
            span_id=span_id, annotation_name="grounded", score=1, sync=True
        )
    _, examples = twins.assert_same(add_in_bulk)
    assert sum(bool(example["revision"]["metadata"]["annotations"]) for example in examples) == 1


@pytest.mark.parametrize("stack", list(shop.STACKS))
def test_an_incomplete_prompt_says_so_everywhere(proxy_url, stack):
    def play(rig):
        for turn in range(1, 5):
            history = dialogue(turn, padding=100)
            rig.emit(
                shop.STACKS[stack].call(history, {"role": "assistant", "content": "."}) | {"session.id": "s"}
            )

    lost = iter([False, True, False, False])
    backend = Twins(RealPhoenix, proxy_url, play, lambda span: next(lost), resend=False).bounded
    *_, last = spans(backend)
    messages = [each["message"] for each in last["attributes"]["llm"]["input_messages"]]
    texts = [each.get("content") or json.dumps(each["contents"]) for each in messages]
    assert [re.search(r"Be|[qa][0-9]", text)[0] for text in texts] == ["Be", "q1", "a2", "q3", "a3", "q4"]
    assert "[freshspan: 2 messages missing]" in texts[2]
    names = {index: each["name"] for index, each in enumerate(messages) if "name" in each}
    assert names == {2: "freshspan_2_missing_before_this"}
    missing = last["metadata"]["freshspan_missing"]
    assert last["asExampleRevision"]["metadata"]["freshspan_missing"] == missing >= 2

    counts = [span["attributes"].get("freshspan.missing") for span in span_dicts(backend)]
    assert counts == [None, missing, missing]
    cells = [row["attributes.freshspan"] for row in table(backend.dataframe())[3]]
    assert [cell and cell["missing"] for cell in cells] == counts[::-1]
    selected = queried(lambda q: q.select("llm.input_messages"), backend)[3]
    assert [row["freshspan.missing"] for row in selected] in (counts, counts[::-1])
    _, examples = add_in_bulk(backend)
    assert [each["revision"]["metadata"].get("freshspan_missing") for each in examples] == counts


def test_a_trace_that_is_deleted_through_the_proxy_stops_being_a_source_at_once(proxy_url):
    def play(rig):
        for turn in range(1, 4):
            rig.emit(llm_attributes(dialogue(turn, "secret ", padding=100), session="s"))

    twins = Twins(RealPhoenix, proxy_url, play, resend=False)
    backend, (_, last_id) = twins.bounded, twins.ids_of(twins.originals[-1], twins.bounded)

    def last_prompt():
        return graphql(backend, f'{{getSpanByOtelId(spanId: "{last_id}") {{attributes}}}}')["getSpanByOtelId"]

    assert "secret q1" in last_prompt()["attributes"]
    first_trace = spans(backend, "trace {id}")[0]["trace"]["id"]
    graphql(backend, "mutation ($id: ID!) {deleteTraces(traceIds: [$id]) {__typename}}", id=first_trace)
    assert "secret q1" not in last_prompt()["attributes"]


def test_flat_metadata_beside_the_hint_that_earlier_versions_wrote(proxy_url):
    """They added an attribute `metadata` even to a span that had `metadata.KEY`."""

    def play(rig):
        for turn in range(1, 4):
            rig.emit(llm_attributes(dialogue(turn, padding=100), session="s"))

    flat = {"metadata.tenant": "acme", "metadata.plan.seats": 3}
    twins = Twins(RealPhoenix, proxy_url, play, downstream=lambda attributes: attributes.update(flat))
    assert_all_read_the_same(twins)
    twins.assert_same(partial(queried, lambda q: q.select("metadata", "metadata['tenant']")))
    for condition in (
        "metadata['tenant'] == 'acme'",
        "metadata['plan']['seats'] > 2",
        "'cm' in metadata.tenant",
    ):
        assert len(twins.assert_same(partial(found, condition))) == 3
    assert twins.assert_same(partial(found, "metadata['tenant'] is None")) == []


def found(condition, backend):
    return sorted(span["spanId"] for span in spans_of(backend.url, backend.name, "spanId", condition))


def test_a_conversation_whose_first_trace_was_transferred(proxy_url):
    twins = Twins(RealPhoenix, proxy_url, partial(shop.converse, stack=shop.Flat, session="s"))
    for backend in (twins.stock, twins.bounded):
        other = requests.post(f"{backend.url}/v1/projects", json={"name": f"{backend.name}-2"}).json()["data"]
        mutation = """mutation ($trace: ID!, $to: ID!) {
          transferTracesToProject(traceIds: [$trace], projectId: $to) {__typename}
        }"""
        graphql(backend, mutation, trace=spans(backend, "trace {id}")[0]["trace"]["id"], to=other["id"])
    assert_all_read_the_same(twins)


def test_a_session_with_orphans_and_a_root_that_comes_late(proxy_url):
    backend = RealPhoenix()
    rig = backend.rig(window="delta", resend=False)
    states = [json.dumps({"turn": turn, "messages": dialogue(turn, padding=300)}) for turn in range(1, 4)]
    for state in states:
        attributes = {"openinference.span.kind": "AGENT", "session.id": backend.name}
        with rig.span("root", attributes | {"input.value": state, "output.value": state}) as root:
            began = root.start_time
            never_ended = set_span_in_context(rig.tracer.start_span("lost"))
            rig.tracer.start_span("orphan", never_ended, attributes=attributes, start_time=began - 1000).end(
                began + 10**9
            )

    def shown():
        query = """query ($id: String!) {
          getProjectSessionById(sessionId: $id) {firstInput {value} lastOutput {value}}
        }"""
        session = ask(proxy_url, query, id=backend.name)["getProjectSessionById"]
        return session["firstInput"]["value"], session["lastOutput"]["value"]

    backend.send(rig.spans[:-1])
    assert shown() == (states[0], states[1])
    backend.send(rig.spans[-1:])
    assert shown() == (states[0], states[2])


def test_a_dataframe_in_arrow_gains_no_columns(twins):
    body = {"queries": [{"select": {"prompt": {"key": "input.value"}}}], "project_name": twins.bounded.name}
    proxied, direct = (
        requests.post(f"{url}/v1/spans", json=body) for url in (twins.bounded.url, twins.direct_url)
    )
    assert proxied.content == direct.content

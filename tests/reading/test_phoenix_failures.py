"""What the real Phoenix cannot be made to do: fail halfway, or have another schema."""

import json
import re
from contextlib import contextmanager

import pytest
import requests
from aiohttp import web
from graphql import build_schema, graphql_sync

from freshspan.conventions.flattening import nest
from support.chat import dialogue, llm_attributes
from support.reading import reader, stand_in
from support.rig import Rig

SCHEMA = """
scalar JSON
input TimeRange { start: String, end: String }
input AddSpansToDatasetInput { datasetId: ID!, spanIds: [ID!]! }
input SpanSort { col: String, dir: String }
type Query {
  node(id: ID!): Node, getProjectByName(name: String!): Project, projects(first: Int, after: String): Projects
}
type Projects { pageInfo: PageInfo, edges: [ProjectEdge] }
type ProjectEdge { node: Project }
type Mutation { addSpansToDataset(input: AddSpansToDatasetInput!): Payload }
type Payload { count: Int }
union Node = Span | Project
type Project {
  id: ID
  spans(
    first: Int, filterCondition: String, traceFilterCondition: String, timeRange: TimeRange, sort: SpanSort
    after: String
  ): Spans
}
type Spans { pageInfo: PageInfo, edges: [Edge] }
type PageInfo { hasNextPage: Boolean, endCursor: String }
type Edge { cursor: String, node: Span }
type Value { value: String, mimeType: String }
type Context { traceId: ID, spanId: ID }
type Event { name: String, timestamp: String, attributes: JSON }
type Example { input: JSON, metadata: JSON }
type Span {
  spanId: ID, project: Project, name: String, context: Context, startTime: String, endTime: String
  attributes: String, events: [Event], asExampleRevision: Example, input: Value, metadata: String
}
"""
EARLIER = "q1..."


class Phoenix:
    """Four calls of a conversation, of which the last is asked for. A page holds two spans."""

    def __init__(self, schema=SCHEMA, fails=lambda condition: False, is_old=False):
        rig = Rig(window="delta", resend=False)
        spans = [rig.emit(llm_attributes(dialogue(n, padding=300), session="s")) for n in range(1, 5)]
        self.project = {"__typename": "Project", "id": "project", "spans": self._search}
        self.spans, self.schema = list(map(self._span, spans)), build_schema(schema)
        self.fails, self.is_old, self.additions = fails, is_old, 0

    def _span(self, span):
        span_id = f"{span.context.span_id:016x}"
        return {
            "__typename": "Span",
            "spanId": span_id,
            "project": self.project,
            "name": span.name,
            "context": {"traceId": f"{span.context.trace_id:032x}", "spanId": span_id},
            "startTime": "2030-01-01T00:00:00+00:00",
            "attributes": json.dumps(nest(dict(span.attributes))),
            "endTime": "2030-01-01T00:00:01+00:00",
            "events": [],
            "spanAnnotations": [],
            "input": {"value": span.attributes["input.value"], "mimeType": "json"},
            "metadata": span.attributes.get("metadata"),
            "asExampleRevision": {"input": {"messages": "as stored"}, "metadata": {"span_kind": "LLM"}},
        }

    def _search(self, info, first, filterCondition, timeRange=None, after=None, **others):
        assert not self.fails(filterCondition)
        if filterCondition.startswith("span_id"):
            found = [span for span in self.spans if span["spanId"] in filterCondition]
        else:
            found = self.spans[-1:] if self.is_old and timeRange else self.spans
        start = int(after or 0)
        more = {"hasNextPage": start + 2 < len(found), "endCursor": str(start + 2)}
        return {"pageInfo": more, "edges": [{"node": span} for span in found[start : start + 2]]}

    def _add(self, info, input):
        self.additions += 1
        return {"count": 1}

    async def __call__(self, request):
        if request.path == "/v1/spans":
            return self._dataframe((await request.json())["queries"][0]["select"])
        root = {
            "node": lambda info, id: self.project if id == "project" else self.spans[-1],
            "getProjectByName": self.project,
            "projects": {"pageInfo": {"hasNextPage": False}, "edges": [{"node": self.project}]},
            "addSpansToDataset": self._add,
        }
        body = await request.json()
        return web.json_response(
            graphql_sync(self.schema, body["query"], root, None, body.get("variables")).formatted
        )

    def _dataframe(self, select):
        span = self.spans[-1]
        attributes = json.loads(span["attributes"])
        values = {"span_id": span["spanId"], "input.value": attributes["input"]["value"], **attributes}
        row = {"0_id": span["spanId"]} | {f"1_{name}": values[each["key"]] for name, each in select.items()}
        schema = {"fields": [{"name": label, "type": "string"} for label in row], "primaryKey": ["0_id"]}
        table = json.dumps({"schema": schema, "data": [row]})
        body = f"--b\r\nContent-Type: application/json\r\n\r\n{table}\r\n--b--\r\n"
        return web.Response(text=body, headers={"Content-Type": "multipart/mixed; boundary=b"})


@contextmanager
def asking(phoenix):
    """Gives a function that posts a query: through the proxy, unless `direct`."""
    with stand_in(phoenix) as backend, reader(backend) as url:

        def ask(query, direct=False):
            return requests.post(f"{backend if direct else url}/graphql", json={"query": query}).json()

        ask.url = url
        yield ask


def of_the_span(fields):
    return f'{{ node(id: "span") {{ ... on Span {{ {fields} }} }} }}'


def at_the_lookup(condition):
    return condition.startswith("span_id")


def at_the_sources(condition):
    return not at_the_lookup(condition)


@pytest.mark.parametrize("is_old", [False, True])
def test_sources_are_found_on_every_page_and_at_any_age(is_old):
    with asking(Phoenix(is_old=is_old)) as ask:
        reply = ask(of_the_span("attributes"))
    assert list(reply["data"]["node"]) == ["attributes"]
    assert EARLIER in reply["data"]["node"]["attributes"]
    assert "freshspan" not in json.dumps(reply)


@pytest.mark.parametrize(
    "phoenix",
    [
        lambda: Phoenix(fails=at_the_lookup),
        lambda: Phoenix(fails=at_the_sources),
        lambda: Phoenix(SCHEMA.replace("project: Project, name", "name")),
    ],
    ids=["the lookup fails", "fetching sources fails", "another schema"],
)
def test_a_span_that_could_not_be_restored_says_so(phoenix, caplog):
    with asking(phoenix()) as ask:
        attributes = json.loads(ask(of_the_span("attributes"))["data"]["node"]["attributes"])
    assert attributes["freshspan"]["missing"] > 0
    assert "spans were not restored" in caplog.text


@pytest.mark.parametrize("fails", [at_the_lookup, at_the_sources])
def test_the_cells_of_a_table_say_so_too(fails):
    with asking(Phoenix(fails=fails)) as ask:
        span = ask(of_the_span("input { value } metadata"))["data"]["node"]
    assert re.search(r"\[freshspan: [^]]*missing\]", span["input"]["value"])
    assert json.loads(span["metadata"])["freshspan_missing"]


@pytest.mark.parametrize("fails", [at_the_lookup, at_the_sources])
def test_an_example_that_could_not_be_restored_is_marked_and_comes_with_an_error(fails):
    """Without the error, the span page would save it to a dataset."""
    with asking(Phoenix(fails=fails)) as ask:
        reply = ask(of_the_span("asExampleRevision { input metadata }"))
    assert reply["data"]["node"]["asExampleRevision"]["metadata"]["freshspan_missing"]
    assert "could not restore the span for a dataset" in reply["errors"][0]["message"]


def test_no_example_is_given_if_phoenix_refuses_the_query_for_restoring_it(caplog):
    with asking(Phoenix(SCHEMA.replace("project: Project, name", "name"))) as ask:
        reply = ask(of_the_span("asExampleRevision { input }"))
    assert reply["data"] is None
    assert "as the proxy had rewritten it" in caplog.text


def test_a_search_that_could_not_look_into_the_spans_is_an_error():
    query = """{ getProjectByName(name: "p") {
      spans(traceFilterCondition: "'q1' in input") { edges { cursor } }
    } }"""
    with asking(Phoenix(fails=lambda condition: True)) as ask:
        assert "could not search" in ask(query)["errors"][0]["message"]
        listed = requests.get(f"{ask.url}/v1/projects/p/sessions", {"filter": "'q1' in any_input"})
    assert (listed.status_code, "could not search" in listed.text) == (502, True)


def test_a_widened_filter_that_phoenix_refuses_is_logged_and_sent_as_it_came(caplog):
    query = """{ getProjectByName(name: "p") {
      spans(first: 5, filterCondition: "'q1' in input.value") { edges { node { name } } }
    } }"""
    with asking(Phoenix(fails=lambda condition: condition.startswith("'q1' in input.value or"))) as ask:
        assert ask(query) == ask(query, direct=True)
    assert "as the proxy had rewritten it" in caplog.text


@pytest.mark.parametrize("fails", [at_the_lookup, at_the_sources])
def test_a_selected_column_that_could_not_be_restored_says_so(fails):
    with asking(Phoenix(fails=fails)) as ask:
        body = {"queries": [{"select": {"prompt": {"key": "input.value"}}}]}
        table = json.loads(
            requests.post(
                f"{ask.url}/v1/spans", json=body, headers={"Accept": "application/json"}
            ).text.splitlines()[3]
        )
    cells = {label.partition("_")[2]: cell for label, cell in table["data"][0].items()}
    assert list(cells) == ["id", "prompt", "freshspan.missing"]
    assert cells["freshspan.missing"] > 0


ADDITION = 'addSpansToDataset(input: {datasetId: "d", spanIds: ["span"]}) { count }'
#: With these, the proxy can make the examples. It is `addExamplesToDataset` that this Phoenix lacks.
WITH_ANNOTATIONS = (
    SCHEMA.replace("metadata: String", "metadata: String, spanAnnotations: [Annotation]").replace(
        "{ input: JSON,", "{ input: JSON, output: JSON,"
    )
    + """
type User { id: ID, username: String, email: String }
type Annotation {
  name: String, label: String, score: Float, explanation: String, metadata: JSON, annotatorKind: String
  user: User
}"""
)


@pytest.mark.parametrize(
    ("phoenix", "mutation", "cause"),
    [
        (lambda: Phoenix(), f"mutation {{ {ADDITION} }}", "answered a query with errors"),
        (lambda: Phoenix(WITH_ANNOTATIONS, at_the_sources), f"mutation {{ {ADDITION} }}", "with errors"),
        (lambda: Phoenix(WITH_ANNOTATIONS), f"mutation {{ {ADDITION} }}", "Phoenix refused"),
        (lambda: Phoenix(), f"mutation {{ ... on Mutation {{ {ADDITION} }} }}", "fragment"),
        (lambda: Phoenix(), f"mutation {{ {ADDITION} {' ' * 60_000} }}", "too long"),
    ],
    ids=["a lookup fails", "fetching sources fails", "another schema", "in a fragment", "a long query"],
)
def test_spans_that_cannot_be_restored_are_not_added_to_a_dataset(phoenix, mutation, cause):
    phoenix = phoenix()
    with asking(phoenix) as ask:
        (error,) = ask(mutation)["errors"]
    assert error["message"].startswith("Nothing was added")
    assert cause in error["message"]
    assert phoenix.additions == 0


@pytest.mark.parametrize(
    "query",
    [
        f"mutation {{ {ADDITION} }}",
        """{ getProjectByName(name: "p") { spans(filterCondition: "'q1' in input.value") { edges } } }""",
    ],
    ids=["adding spans", "a search"],
)
def test_a_user_whose_token_has_expired_gets_401_so_that_the_page_renews_it(query, caplog):
    async def refuse(request):
        return web.Response(status=401)

    with asking(refuse) as ask:
        assert requests.post(f"{ask.url}/graphql", json={"query": query}).status_code == 401
    assert caplog.text == ""

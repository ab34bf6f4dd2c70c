"""What the real Phoenix cannot be made to do: fail halfway, or have another schema."""

import json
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
type Query { node(id: ID!): Node, getProjectByName(name: String!): Project }
type Mutation { addSpansToDataset(input: AddSpansToDatasetInput!): Payload }
type Payload { count: Int }
union Node = Span | Project
type Project {
  id: ID, spans(first: Int, filterCondition: String, timeRange: TimeRange, after: String): Spans
}
type Spans { pageInfo: PageInfo, edges: [Edge] }
type PageInfo { hasNextPage: Boolean, endCursor: String }
type Edge { node: Span }
type Context { traceId: ID, spanId: ID }
type Event { name: String, timestamp: String, attributes: JSON }
type Example { input: JSON, metadata: JSON }
type Span {
  spanId: ID, project: Project, name: String, context: Context, startTime: String, endTime: String
  attributes: String, events: [Event], asExampleRevision: Example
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
            "asExampleRevision": {"input": {"messages": "as stored"}, "metadata": {"span_kind": "LLM"}},
        }

    def _search(self, info, first, filterCondition, timeRange=None, after=None):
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
def test_if_restoring_fails_the_reply_goes_out_as_it_came(phoenix):
    with asking(phoenix()) as ask:
        reply = ask(of_the_span("attributes"))
        assert reply == ask(of_the_span("attributes"), direct=True)
    assert "freshspan" in reply["data"]["node"]["attributes"]


@pytest.mark.parametrize(("fails", "missing"), [(at_the_lookup, "unknown"), (at_the_sources, 6)])
def test_an_example_that_could_not_be_restored_says_so(fails, missing):
    with asking(Phoenix(fails=fails)) as ask:
        example = ask(of_the_span("asExampleRevision { input metadata }"))["data"]["node"][
            "asExampleRevision"
        ]
    assert example["metadata"] == {"span_kind": "LLM", "freshspan_missing": missing}


@pytest.mark.parametrize("fails", [at_the_lookup, at_the_sources])
def test_a_selected_column_that_could_not_be_restored_says_so(fails):
    with asking(Phoenix(fails=fails)) as ask:
        body = {"queries": [{"select": {"prompt": {"key": "input.value"}}}]}
        table = json.loads(requests.post(f"{ask.url}/v1/spans", json=body).text.splitlines()[3])
    cells = {label.partition("_")[2]: cell for label, cell in table["data"][0].items()}
    assert list(cells) == ["id", "prompt", "freshspan.missing"]
    assert cells["freshspan.missing"] > 0


def test_spans_that_cannot_be_checked_are_not_added_to_a_dataset():
    phoenix = Phoenix(fails=at_the_lookup)
    with asking(phoenix) as ask:
        reply = ask('mutation { addSpansToDataset(input: {datasetId: "d", spanIds: ["span"]}) { count } }')
    assert "Nothing was added" in reply["errors"][0]["message"]
    assert phoenix.additions == 0

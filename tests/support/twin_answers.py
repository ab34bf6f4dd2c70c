"""Ask two Phoenixes that hold the same spans, under the same ids, all that shows those spans; and compare."""

import base64
import json
import re
from contextlib import suppress

import requests

from support.phoenix_ui import ui_queries

_ALL = 1_000_000
_ALL_TIME = {"start": "2000-01-01T00:00:00Z", "end": "2100-01-01T00:00:00Z"}
#: What the UI's other variables are given. A query that requires any further one is not asked.
_VARIABLES = {"timeRange": _ALL_TIME, "first": 100, "rootSpansOnly": False}
_SHOWS_CONTENT = re.compile(
    r"\b(attributes|input|output|firstInput|lastOutput|events|asExampleRevision|numDocuments)\b"
)
_CONTENT = """
  spanId attributes metadata numDocuments events { name message timestamp attributes }
  input { value truncatedValue mimeType } output { value truncatedValue mimeType }
  asExampleRevision { input output metadata }
"""
#: These follow from the order in which Phoenix happened to store the spans, or from when it did.
_OF_ONE_SERVER = re.compile(r"cursor|endCursor|next_cursor|streamingLastUpdatedAt|gradient\w+|createdAt")
#: Phoenix's own ids are "Span:12" and the like, in base64.
_NODE_ID = re.compile(rb"(Span|Trace|Project|ProjectSession|ProjectTraceRetentionPolicy):[0-9]+")
_DATAFRAMES = {
    "all columns": lambda query: query,
    "select": lambda query: query.select(
        "input.value", "output.value", "llm.input_messages", "llm.tools", "metadata", "embedding.embeddings"
    ),
    "explode messages": lambda query: query.explode("llm.input_messages", text="message.content"),
    "explode embeddings": lambda query: query.explode("embedding.embeddings", vector="embedding.vector"),
    "explode documents": lambda query: query.explode("retrieval.documents", text="document.content"),
    "concat": lambda query: query.concat("llm.input_messages", text="message.content"),
}


def differences(whole_url, other_url, project, **options):
    """A line for each answer in which the two differ. See `answers` for the options."""
    return compare(answers(whole_url, project, **options), answers(other_url, project, **options))


def answers(url, project, *, pages=8, every_query=False):
    """What a Phoenix says of a project, by question, without what is particular to that server.

    The content of every span is read through GraphQL, both REST lists and the client's dataframes. The UI's
    own queries are asked of the project, and of up to `pages` spans, traces and sessions. Unless
    `every_query`, only those queries are asked that show content.
    """
    found = {
        "GraphQL": _by_span_id(spans_of(url, project, _CONTENT), lambda span: span["spanId"]),
        **_rest_answers(url, project),
        **_dataframes(url, project),
        **_ui_answers(url, project, pages, every_query),
    }
    return _comparable(found)


def compare(whole, other):
    return list(_differences(whole, other, ""))


def ask(url, query, **variables):
    reply = requests.post(f"{url}/graphql", json={"query": query, "variables": variables}, timeout=600).json()
    assert "errors" not in reply, reply["errors"]
    return reply["data"]


def spans_of(url, project, fields, condition=None, trace_condition=None):
    query = f"""query ($name: String!, $condition: String, $traces: String, $after: String) {{
      getProjectByName(name: $name) {{
        spans(first: 500, after: $after, filterCondition: $condition, traceFilterCondition: $traces) {{
          pageInfo {{ hasNextPage endCursor }} edges {{ node {{ {fields} }} }}
        }}
      }}
    }}"""
    spans, after = [], None
    while True:
        data = ask(url, query, name=project, condition=condition, traces=trace_condition, after=after)
        page = data["getProjectByName"]["spans"]
        spans += [edge["node"] for edge in page["edges"]]
        if not page["pageInfo"]["hasNextPage"]:
            return spans
        after = page["pageInfo"]["endCursor"]


def _by_span_id(spans, id_of):
    return {id_of(span): span for span in spans}


def _rest_answers(url, project):
    def listed(route):
        items, cursor = [], None
        while True:
            parameters = {"limit": 500, "cursor": cursor}
            reply = requests.get(f"{url}/v1/projects/{project}/{route}", parameters, timeout=600)
            reply.raise_for_status()
            page = reply.json()
            items += page["data"]
            if not (cursor := page["next_cursor"]):
                return items

    otlp = [
        span | {"attributes": {pair["key"]: pair["value"] for pair in span["attributes"]}}
        for span in listed("spans/otlpv1")
    ]
    return {
        "REST spans": _by_span_id(listed("spans"), lambda span: span["context"]["span_id"]),
        "REST OTLP": _by_span_id(otlp, lambda span: span["span_id"]),
        "REST traces": {trace["trace_id"]: trace for trace in listed("traces")},
        "REST sessions": {each["session_id"]: len(each["traces"]) for each in listed("sessions")},
    }


def _dataframes(url, project):
    from phoenix.client import Client
    from phoenix.client.types.spans import SpanQuery

    tables = {}
    for name, build in _DATAFRAMES.items():
        frame = Client(base_url=url).spans.get_spans_dataframe(
            query=build(SpanQuery()), project_identifier=project, limit=_ALL, timeout=600
        )
        rows = json.loads(frame.to_json(orient="records", date_format="iso", date_unit="us"))
        tables[f"dataframe: {name}"] = {
            "types": {column: str(kind) for column, kind in frame.dtypes.items()},
            "rows": dict(zip(map(str, frame.index), rows, strict=True)),
        }
    return tables


def _ui_answers(url, project, pages, every_query):
    subjects, found = _subjects(url, project, pages), {}
    for query in ui_queries(url).values():
        # The filter box suggests the names of stored attributes, which is among the known differences.
        if "FilterVocabulary" in query.text:
            continue
        if not (every_query or _SHOWS_CONTENT.search(query.text)):
            continue
        # One query about a project asks for a trace of it.
        subject = (
            "trace of the project" if query.subject == "Project" and "traceId" in query.required else None
        )
        for name, (node_id, more) in subjects[subject or query.subject].items():
            given = _VARIABLES | more | {query.id_variable: node_id}
            if query.required <= given.keys():
                variables = {name: value for name, value in given.items() if name in query.variables}
                found[f"{query.name} of {name}"] = ask(url, query.text, **variables)
    return found


def _subjects(url, project, pages):
    """By type and then by a name that both servers share: a node's id, and further variables."""
    fields = "id spanId startTime project { id } trace { id traceId session { id sessionId } }"
    spans = sorted(spans_of(url, project, fields), key=lambda span: (span["startTime"], span["spanId"]))
    # From the end, where the most is left out.
    spans = spans[:: -max(len(spans) // pages, 1)][:pages]
    project_id, traces = spans[0]["project"]["id"], [span["trace"] for span in spans]
    sessions = [trace["session"] for trace in traces if trace["session"]]
    return {
        "Project": {project: (project_id, {})},
        "Span": {span["spanId"]: (span["id"], {}) for span in spans},
        "Trace": {trace["traceId"]: (trace["id"], {}) for trace in traces},
        "trace of the project": {
            each["traceId"]: (project_id, {"traceId": each["traceId"]}) for each in traces
        },
        "ProjectSession": {each["sessionId"]: (each["id"], {}) for each in sessions},
    }


def _comparable(value, name=""):
    if isinstance(value, dict):
        return {k: _comparable(inner, k) for k, inner in value.items() if not _OF_ONE_SERVER.fullmatch(k)}
    if isinstance(value, list):
        items = [_comparable(item) for item in value]
        is_connection = name == "edges" and all(isinstance(item, dict) for item in items)
        return sorted(items, key=_identity) if is_connection else items
    if isinstance(value, float) and name == "cost":
        # A sum depends on the order of its terms.
        return round(value, 12)
    if isinstance(value, str) and name in ("attributes", "metadata"):
        # The order of an object's members varies from span to span in Phoenix.
        with suppress(ValueError):
            return {"JSON of": json.loads(value)}
    return "an id" if isinstance(value, str) and _is_node_id(value) else value


def _identity(edge):
    """Spans that start at one time are listed in the order in which they were stored."""
    nodes = [node for node in edge.values() if isinstance(node, dict)]
    names = ("spanId", "traceId", "sessionId", "startTime", "name")
    return [str(node.get(name)) for node in nodes for name in names]


def _is_node_id(text):
    with suppress(ValueError):
        return len(text) < 60 and _NODE_ID.fullmatch(base64.b64decode(text, validate=True))
    return False


def _differences(whole, other, path):
    if isinstance(whole, list) and isinstance(other, list) and len(whole) == len(other):
        whole, other = dict(enumerate(whole)), dict(enumerate(other))
    if isinstance(whole, dict) and isinstance(other, dict):
        for key in whole | other:
            yield from _differences(whole.get(key, ...), other.get(key, ...), f"{path}/{key}")
    elif whole != other:
        yield f"{path}: {whole!r:.300} when stored whole, but {other!r:.300}"

"""Search two Phoenixes that hold the same spans, with the snippets that the UI offers; and compare."""

import re

from support.twin_answers import ask, spans_of

#: For each view, the names of a span's input and output in its filter.
_VIEWS = {
    "Spans": ("input.value", "output.value"),
    "Traces": ("input", "output"),
    "Sessions": ("any_input", "any_output"),
}
_SESSIONS = """query ($name: String!, $condition: String) { getProjectByName(name: $name) {
  sessions(first: 1000, sessionFilterCondition: $condition) { edges { node { sessionId } } }
} }"""
#: What a person would type: words, which no form of a message escapes.
_PHRASE = re.compile(r"[A-Za-z][A-Za-z0-9 ,.:?-]{23,79}")


def phrases(record):
    """From a span of the REST API: a phrase of each question, answer and tool result on it, by kind."""
    attributes, found = record["attributes"], {}
    for key, role in attributes.items():
        if re.fullmatch(r"llm\.(in|out)put_messages\.[0-9]+\.message\.role", key):
            start = key.removesuffix("role")
            text = attributes.get(f"{start}content") or attributes.get(
                f"{start}contents.0.message_content.text"
            )
            if phrase := _PHRASE.search(str(text or "")):
                found.setdefault(role, []).append(phrase[0].strip())
    return {role: found[role] for role in ("user", "assistant", "tool") if role in found}


def search_results(url, project, texts):
    """By view, condition and text: the ids of the traces that are found, or of the sessions."""
    return {
        (view, name, text): found_by(url, project, view, f"{text!r} in {name}")
        for text in texts
        for view, names in _VIEWS.items()
        for name in names
    }


def found_by(url, project, view, condition):
    if view == "Sessions":
        edges = ask(url, _SESSIONS, name=project, condition=condition)["getProjectByName"]["sessions"][
            "edges"
        ]
        return {edge["node"]["sessionId"] for edge in edges}
    conditions = (condition, None) if view == "Spans" else ("parent_span is None", condition)
    return {span["context"]["traceId"] for span in spans_of(url, project, "context { traceId }", *conditions)}


def first_traces(conversations, text):
    """Of each conversation, given as its SDK spans, the trace in which the text first appears."""
    for spans in conversations:
        holding = [span for span in spans if any(text in str(value) for value in span.attributes.values())]
        if holding:
            yield f"{min(holding, key=lambda span: span.end_time).context.trace_id:032x}"


def search_differences(whole, other, conversations):
    """Sessions must be the same. No trace may be added, and none lost in which a text first appears."""
    lines = []
    firsts = {text: set(first_traces(conversations, text)) for text in {text for _, _, text in whole}}
    for (view, name, text), expected in whole.items():
        found = other[view, name, text]
        required = expected if view == "Sessions" else expected & firsts[text]
        lines += [f"{view}: {text!r} in {name} does not find {each}" for each in sorted(required - found)]
        lines += [f"{view}: {text!r} in {name} wrongly finds {each}" for each in sorted(found - expected)]
    return lines

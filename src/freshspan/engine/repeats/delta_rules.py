"""The rules of the `delta` window: what is new stays, once. `rules` explains the examples."""

from dataclasses import replace

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions import texts
from freshspan.engine.repeats.rules import REMOVE, REMOVE_COPY, RepeatedText, Rule, each
from freshspan.engine.repeats.settings import Attribute, Form, Setting
from freshspan.engine.repeats.summary_rules import summary_rules

#: A list that a ledger or a viewer counts keeps all its items. Only the strings in them lose anything.
#:     [{"role": "user", "content": "OLD"}]  ->  [{"role": "user", "content": "[…]"}]
KEEP_ITEMS = Rule(RepeatedText.GOES, values_are_pieces=False, in_strings=REMOVE)

#: For any other attribute.
#:     {"note": "OLD", "tools": [TOOL_1, TOOL_2], "text": "new"}  ->  {"note": "[…]", "tools": [], "text":
#: "new"}
ANY_VALUE = REMOVE.with_members(each(texts.TOOL_MEMBERS, REMOVE_COPY))

#: What the question or answer of a root span says. It goes only if an earlier trace had it, since a search
#: of traces and sessions looks at their roots alone, and must find it in the trace where it first appears.
_SAID = Rule(RepeatedText.GOES_IF_OLD)
_SUMMARY = summary_rules(said=_SAID, history=REMOVE).whole

#: The input or output of a root span that is no model call.
#:     {"messages": [M1, M2, QUESTION], "tools": [TOOL]}  ->  {"messages": [QUESTION], "tools": []}
ROOT_INPUT_OR_OUTPUT = replace(
    _SUMMARY, members={**_SUMMARY.members, **each(texts.TOOL_MEMBERS, REMOVE_COPY)}
)

#: Phoenix counts a retriever's documents on the stored span, and refuses annotations of any further one.
_DOCUMENTS = "gen_ai.retrieval.documents"
#: The attributes that Phoenix's tables show, and its search looks at.
_SEARCHED = (SpanAttributes.INPUT_VALUE, SpanAttributes.OUTPUT_VALUE)


def rule_for(attribute: Attribute, span: Setting) -> Rule | None:
    if attribute.form is Form.VIEWED_JSON and (span.is_call or attribute.lists):
        return KEEP_ITEMS
    if attribute.key == _DOCUMENTS:
        return KEEP_ITEMS
    is_searched = span.is_root and not span.is_call and attribute.key in _SEARCHED
    rule = ROOT_INPUT_OR_OUTPUT if is_searched else ANY_VALUE
    for place in attribute.lists:
        rule = rule.with_list_at(place.path, KEEP_ITEMS)
    return rule

"""The rules of the `delta` window: what is new stays, once. `rules` explains the examples."""

import re
from dataclasses import replace

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions import calls, texts
from freshspan.conventions.kinds import NAMESPACES
from freshspan.engine.repeats.rules import REMOVE, REMOVE_COPY, RepeatedText, Rule, each
from freshspan.engine.repeats.settings import AttributeFacts, Form, ListPlace, Setting
from freshspan.engine.repeats.summary_rules import summary_rules

#: A list that a ledger or a viewer counts keeps all its items. Only the strings in them lose anything.
#:     [{"role": "user", "content": "OLD"}]  ->  [{"role": "user", "content": "[…]"}]
REMOVE_TEXTS_ONLY = Rule(RepeatedText.GOES, values_are_pieces=False, in_strings=REMOVE)

#: For any other attribute.
#:     {"note": "OLD", "tools": [TOOL_1, TOOL_2], "text": "new"}
#:       ->  {"note": "[…]", "tools": [], "text": "new"}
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

# A model call's instructions and tools lose their repeats like anything else, and are also marked as
# shareable. Nothing else is: a member named `system` in a user's message or a reply does not count.

_SHAREABLE = replace(REMOVE, is_shareable=True)
_SHAREABLE_COPY = replace(REMOVE_COPY, is_shareable=True)
_SHAREABLE_ITEMS = replace(REMOVE_TEXTS_ONLY, is_shareable=True, in_strings=_SHAREABLE)

#: How the keys end: `llm.tools.0.tool.json_schema`, `gen_ai.system_instructions`, `ai.prompt.system`.
_INSTRUCTIONS_OR_TOOLS_KEY = re.compile(
    r"\.((system_)?instructions?|system(_prompt)?|(available_)?tools|functions|tool\.definitions)($|\.[0-9]+\.)"
)
#: The attributes that hold a request or its settings, besides any in which a ledger has found a history.
_REQUEST_KEYS = {*calls.REQUESTS, *calls.SETTINGS, "model_request_parameters"}
#: Instructions and tools are members of the request itself, or of one of these in it.
_WRAPPER_MEMBERS = (*calls.REQUEST_SECTIONS, "kwargs", "body", "request", "params", "options")

_TOOLS = each(texts.TOOL_MEMBERS, _SHAREABLE_COPY)
_INSTRUCTIONS = each((*texts.INSTRUCTION_MEMBERS, "instruction_parts"), _SHAREABLE)
_WRAPPER = replace(REMOVE.with_members(_TOOLS | _INSTRUCTIONS), in_strings=REMOVE)
_REQUEST = REMOVE.with_members(each(_WRAPPER_MEMBERS, _WRAPPER) | _TOOLS | _INSTRUCTIONS)
#: The Responses API repeats the tools in its reply, in another form than the request has.
_RESPONSES_REPLY = REMOVE.with_members(_TOOLS)


def rule_for(attribute: AttributeFacts, span: Setting) -> Rule | None:
    if span.is_call:
        return _for_call(attribute, span)
    if attribute.key == _DOCUMENTS or (attribute.form is Form.VIEWED_JSON and attribute.lists):
        return REMOVE_TEXTS_ONLY
    rule = ROOT_INPUT_OR_OUTPUT if span.is_root and attribute.key in _SEARCHED else ANY_VALUE
    for place in attribute.lists:
        rule = rule.with_list_at(place.path, REMOVE_TEXTS_ONLY)
    return rule


def _for_call(attribute: AttributeFacts, span: Setting) -> Rule:
    key, lists = attribute.key, attribute.lists
    if attribute.is_in_instructions or _names_instructions_or_tools(key):
        return _SHAREABLE_ITEMS if attribute.form is Form.VIEWED_JSON or lists else _SHAREABLE
    if attribute.form is Form.VIEWED_JSON:
        return _history(lists[0]) if lists else REMOVE_TEXTS_ONLY
    if key == SpanAttributes.OUTPUT_VALUE and span.reply_repeats_tools and not lists:
        return _RESPONSES_REPLY
    rule = _REQUEST if lists or key in _REQUEST_KEYS else ANY_VALUE
    for place in lists:
        rule = rule.with_list_at(place.path, _history(place))
    return rule


def _names_instructions_or_tools(key: str) -> bool:
    """Only a framework's own keys count, and not an application's, such as `order.instructions`."""
    if not key.startswith(NAMESPACES) or key.startswith(texts.FLAT_HISTORIES) or "metadata" in key:
        return False
    return bool(_INSTRUCTIONS_OR_TOOLS_KEY.search(key)) and not texts.REPLY.search(key)


def _history(place: ListPlace) -> Rule:
    instructions = dict.fromkeys(range(place.instructions), _SHAREABLE_ITEMS)
    return replace(REMOVE_TEXTS_ONLY, items=instructions, others=REMOVE_TEXTS_ONLY)

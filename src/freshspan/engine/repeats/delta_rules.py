"""The rules of the `delta` window: what is new stays, once. `rules` explains the examples."""

import re
from dataclasses import replace

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions import texts
from freshspan.engine.repeats.rules import REMOVE, REMOVE_COPY, RepeatedText, Rule, each
from freshspan.engine.repeats.settings import Attribute, Form, ListPlace, Setting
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

# A model call's instructions and tools lose their repeats like anything else, and are also marked as
# shareable. Nothing else is: a member named `system` in a user's message or a reply does not count.

_SHAREABLE = replace(REMOVE, is_shareable=True)
_SHAREABLE_COPY = replace(REMOVE_COPY, is_shareable=True)
_SHAREABLE_ITEMS = replace(KEEP_ITEMS, is_shareable=True, in_strings=_SHAREABLE)

#: Keys such as `llm.tools.0.tool.json_schema`, `gen_ai.system_instructions` and `ai.prompt.system`.
_INSTRUCTIONS_OR_TOOLS_KEY = re.compile(
    r"(^|[._])(instructions?|system|system_prompt|tools|functions|tool\.definitions)($|\.[0-9]+\.)"
)
_TOOLS = each(texts.TOOL_MEMBERS, _SHAREABLE_COPY)
_INSTRUCTIONS = each((*texts.INSTRUCTION_MEMBERS, "instruction_parts"), _SHAREABLE)

#: They are members of the request itself, or of a wrapper in it such as `config`.
_WRAPPER = replace(REMOVE.with_members(_TOOLS | _INSTRUCTIONS), in_strings=REMOVE)
_REQUEST = replace(REMOVE, members=_TOOLS | _INSTRUCTIONS, others=_WRAPPER, other_items=REMOVE)
#: The Responses API repeats the tools in its reply, in another form than the request has.
_REPLY = REMOVE.with_members(_TOOLS)


def rule_for(attribute: Attribute, span: Setting) -> Rule | None:
    if span.is_call:
        return _for_call(attribute)
    if attribute.key == _DOCUMENTS or (attribute.form is Form.VIEWED_JSON and attribute.lists):
        return KEEP_ITEMS
    rule = ROOT_INPUT_OR_OUTPUT if span.is_root and attribute.key in _SEARCHED else ANY_VALUE
    for place in attribute.lists:
        rule = rule.with_list_at(place.path, KEEP_ITEMS)
    return rule


def _for_call(attribute: Attribute) -> Rule:
    key = attribute.key
    is_reply = texts.REPLY.search(key) is not None
    is_named_so = _INSTRUCTIONS_OR_TOOLS_KEY.search(key) and not key.startswith(texts.FLAT_HISTORIES)
    if attribute.is_in_instructions or (is_named_so and not is_reply):
        keeps_items = attribute.form is Form.VIEWED_JSON or attribute.lists
        return _SHAREABLE_ITEMS if keeps_items else _SHAREABLE
    if attribute.form is Form.VIEWED_FLAT and not attribute.lists:
        return ANY_VALUE
    if attribute.form is Form.VIEWED_JSON:
        return _history(attribute.lists[0]) if attribute.lists else KEEP_ITEMS
    rule = _REPLY if is_reply else _REQUEST
    for place in attribute.lists:
        rule = rule.with_list_at(place.path, _history(place))
    return rule


def _history(place: ListPlace) -> Rule:
    instructions = dict.fromkeys(range(place.instructions), _SHAREABLE_ITEMS)
    return replace(KEEP_ITEMS, items=instructions, others=KEEP_ITEMS)

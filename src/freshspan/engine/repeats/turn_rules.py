"""The rules of the `turn` window: what a reader looks for stays as it is. `rules` explains the examples."""

from dataclasses import replace

from freshspan.conventions import texts
from freshspan.conventions.calls import RESPONSES
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import CALL_LISTS
from freshspan.engine.repeats.rules import KEEP, REMOVE, REMOVE_COPY, RepeatedText, Rule, each
from freshspan.engine.repeats.settings import AttributeFacts, Form, Setting
from freshspan.engine.repeats.summary_rules import summary_rules

# What stays

#: A text that stays, and is one piece whatever it holds.
KEEP_TEXT = Rule(looks_inside=False)

#: Messages that stay. Only their strings are pieces, on which other forms and spans can rely.
KEEP_MESSAGES = Rule(values_are_pieces=False, in_strings=KEEP_TEXT)

# The state of a chain, and other values that nobody reads first

#: The last item of an array keeps its members, so that it still tells what happened.
#:     {"role": "user", "content": "OLD"}  ->  {"role": "user", "content": "[…]"}
LAST_ITEM = Rule(RepeatedText.GOES, drops_items=True)

#:     {"a": {"b": "OLD"}, "c": [M1, {"content": "OLD"}]}  ->  {"a": {}, "c": [{"content": "[…]"}]}
STATE_INSIDE = replace(REMOVE, items={-1: LAST_ITEM})

#: The outermost object of an attribute keeps its members too, even if all of it repeats.
#:     {"a": "OLD"}  ->  {"a": "[…]"}
STATE = replace(STATE_INSIDE, empties_object=False, others=STATE_INSIDE)

SUMMARY = summary_rules(said=KEEP, history=STATE_INSIDE)

# The raw request and reply of a model call

#: Messages or instructions in a raw request. A text goes only if the span shows it in a viewed form.
#:     [{"role": "system", "content": "OLD"}]  ->  [{"role": "system", "content": "[…]"}]
RAW_MESSAGES = Rule(
    RepeatedText.GOES_IF_SHOWN,
    values_are_pieces=False,
    in_strings=replace(KEEP_TEXT, text=RepeatedText.GOES_IF_SHOWN),
)

#: The request's history, which some replies repeat. What remains of it stays word for word.
#:     [M1, M2, M3]  ->  [M3]
ECHOED_HISTORY = Rule(drops_items=True, others=KEEP_TEXT, in_strings=KEEP_TEXT)

#: A reply stays, apart from what it repeats of the request.
#:     {"output": "OLD", "instructions": "OLD", "tools": [TOOL]}
#:       ->  {"output": "OLD", "instructions": "[…]", "tools": []}
REPLY = KEEP_MESSAGES.with_members(
    each(texts.ECHO_MEMBERS, ECHOED_HISTORY)
    | each(texts.TOOL_MEMBERS, REMOVE_COPY)
    | each(texts.INSTRUCTION_MEMBERS, REMOVE_COPY)
)

#: A history on a span that is no model call. A ledger numbers its items, so only their texts may go.
#:     [{"role": "user", "content": "OLD"}]  ->  [{"role": "user", "content": "[…]"}]
STATE_MESSAGES = Rule(
    RepeatedText.GOES, values_are_pieces=False, in_strings=replace(KEEP_TEXT, text=RepeatedText.GOES)
)


def rule_for(attribute: AttributeFacts, span: Setting) -> Rule | None:
    """None if the attribute is not even looked at."""
    key = attribute.key
    if key.startswith(texts.FLAT_TOOLS) or (span.is_call and key in texts.VIEWED_TOOLS):
        return None
    if attribute.form is Form.VIEWED_FLAT:
        is_chain = span.kind is Kind.OTHER and not span.is_summary
        return STATE_INSIDE if is_chain else KEEP_TEXT
    if attribute.form is Form.VIEWED_JSON and (span.is_call or attribute.lists):
        return KEEP_MESSAGES
    if span.is_call:
        return _for_raw_form_of_call(attribute, span)
    rule = _for_other_span(key, span)
    for place in attribute.lists:
        last = {-1: KEEP_MESSAGES} if span.is_summary else {}
        rule = rule.with_list_at(place.path, replace(STATE_MESSAGES, items=last, others=STATE_MESSAGES))
    return rule


def _for_other_span(key: str, span: Setting) -> Rule:
    if span.kind is Kind.TOOL and not texts.DESCRIPTION.search(key):
        return KEEP
    if span.is_summary and texts.INPUT_OR_OUTPUT.search(key):
        return SUMMARY.whole
    return STATE


def _for_raw_form_of_call(attribute: AttributeFacts, span: Setting) -> Rule:
    key, has_list = attribute.key, bool(attribute.lists)
    if texts.REPLY.search(key) and not has_list:
        return REPLY
    if key in RESPONSES and len(attribute.lists) == 1:
        # Genkit's response repeats the whole request, whose messages a ledger numbers.
        return REPLY.with_list_at(attribute.lists[0].path, RAW_MESSAGES)
    if span.is_fresh:
        return _fresh_request(attribute)
    if texts.TOOLS.search(key) and not has_list:
        return _raw_tools(span)
    if texts.INSTRUCTIONS.search(key) and not has_list:
        return RAW_MESSAGES
    return _later_request(attribute, span)


def _raw_tools(span: Setting) -> Rule:
    return REMOVE_COPY if span.has_viewed_tools else KEEP


def _fresh_request(attribute: AttributeFacts) -> Rule:
    """All stays. The tools are numbered as one piece, so that later requests can have `[]` for them."""
    tools = each(texts.TOOL_MEMBERS, Rule(array_is_one_piece=True))
    rule = _with_request_members(Rule(others=KEEP), tools)
    for place in attribute.lists:
        rule = rule.with_list_at(place.path, KEEP_MESSAGES)
    return rule


def _later_request(attribute: AttributeFacts, span: Setting) -> Rule:
    """The question and the last message stay, and of the rest whatever no viewed form of the span shows.

    {"messages": [{"content": "RULES"}, {"content": "QUESTION"}], "tools": [TOOL]}
      ->  {"messages": [{"content": "[…]"}, {"content": "QUESTION"}], "tools": []}
    """
    rule, members = STATE, each(texts.TOOL_MEMBERS, _raw_tools(span))
    may_be_request = attribute.lists or attribute.key in CALL_LISTS or not span.has_ledger
    if may_be_request:
        members |= each(texts.INSTRUCTION_MEMBERS, RAW_MESSAGES)
    if may_be_request and not attribute.lists and texts.INPUT_OR_OUTPUT.search(attribute.key):
        # A prompt in a form that no table knows: its last message is all that can be told.
        rule = SUMMARY.whole
        members |= each(texts.PROMPT_MEMBERS, SUMMARY.last_message)
    rule = _with_request_members(rule, members)

    for place in attribute.lists:
        latest = dict.fromkeys(place.latest_messages, KEEP_MESSAGES)
        rule = rule.with_list_at(place.path, replace(RAW_MESSAGES, items=latest, others=RAW_MESSAGES))
    return rule


def _with_request_members(rule: Rule, members: dict[str, Rule]) -> Rule:
    """Instructions and tools are members of the request itself, or of a wrapper in it such as `config`."""
    wrapper = replace((rule.others or rule).with_members(members), empties_object=False)
    return replace(rule.with_members(members), others=wrapper)

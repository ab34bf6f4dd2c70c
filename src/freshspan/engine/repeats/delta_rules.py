"""The rules of the `delta` window: what is new stays, once. `rules` explains the examples."""

from freshspan.conventions import texts
from freshspan.engine.repeats.rules import REMOVE, REMOVE_COPY, RepeatedText, Rule, each
from freshspan.engine.repeats.settings import Attribute, Form, Setting

#: A list that a ledger or a viewer counts keeps all its items. Only the strings in them lose anything.
#:     [{"role": "user", "content": "OLD"}]  ->  [{"role": "user", "content": "[…]"}]
KEEP_ITEMS = Rule(RepeatedText.GOES, values_are_pieces=False, in_strings=REMOVE)

#: For any other attribute.
#:     {"note": "OLD", "tools": [TOOL_1, TOOL_2], "text": "new"}  ->  {"note": "[…]", "tools": [], "text":
#: "new"}
ANY_VALUE = REMOVE.with_members(each(texts.TOOL_MEMBERS, REMOVE_COPY))


def rule_for(attribute: Attribute, span: Setting) -> Rule | None:
    if attribute.form is Form.VIEWED_JSON and (span.is_call or attribute.lists):
        return KEEP_ITEMS
    rule = ANY_VALUE
    for place in attribute.lists:
        rule = rule.with_list_at(place.path, KEEP_ITEMS)
    return rule

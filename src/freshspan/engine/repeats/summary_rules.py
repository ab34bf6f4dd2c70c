"""The rule for the input and output of a root or agent span. `rules` explains the examples.

A viewer's tables and its search go by these values, so the turn's question and answer must stay, though the
model calls below the span have delivered them already. The history before them may go.
"""

from dataclasses import dataclass, replace

from freshspan.conventions import texts
from freshspan.engine.repeats.rules import RepeatedText, Rule, each


@dataclass(frozen=True)
class SummaryRules:
    #: For a whole input or output.
    whole: Rule
    #: For a value that is known to be the question or the answer.
    last_message: Rule


def summary_rules(said: Rule, history: Rule) -> SummaryRules:
    """Build them from a window's rules for what a message says, and for the items before the last."""
    # The last item of a list may be the last message. Or it is a wrapper around a further list, as in
    # [[M1, M2]], and so it may lose items too.
    #     {"role": "user", "content": "OLD"}  is kept as `said` keeps it
    last_message = Rule(said.text, drops_items=True, members=each(texts.MESSAGE_MEMBERS, said))
    last_item = {-1: last_message}
    message_parts = {"message": last_message, **each(texts.CONTENT_MEMBERS, said)}

    # Two levels down and deeper, only the last item of each list is kept.
    #     {"a": "OLD", "messages": [M1, M2]}  ->  {"a": "[…]", "messages": [M2]}
    deep_value = Rule(
        RepeatedText.GOES, empties_object=True, drops_items=True, items=last_item, other_items=history
    )
    # A member of the input or output itself may be the question, under any name.
    #     "OLD"  stays if it was first seen in this trace
    member = replace(
        deep_value,
        text=RepeatedText.GOES_IF_OLD,
        empties_object=False,
        members=message_parts,
        others=deep_value,
    )
    # A function's positional arguments are no history, so none of them is dropped.
    #     [{"messages": [M1, M2]}, "OLD"]  ->  [{"messages": [M2]}, "OLD"]
    arguments = Rule(values_are_pieces=False, others=member)

    whole = Rule(
        said.text,
        drops_items=True,
        members={**message_parts, "args": arguments},
        items=last_item,
        other_items=history,
        others=member,
    )
    return SummaryRules(whole, last_message)

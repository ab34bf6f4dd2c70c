"""A rule says what may happen to one value if it repeats, and names the rules for the values inside it.

The rules of an attribute form a tree, which the cutter walks together with the attribute's value. Each
window has its own trees, in `turn_rules` and `delta_rules`. Both use the three rules at the end of this file.

In the examples of these modules, capitals stand for long text that an earlier span delivered, and `[…]` for
a note such as `[freshspan: 2 kB omitted]`. Lower case is new text, which always stays.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from freshspan.layout.lists.paths import Path


class RepeatedText(Enum):
    """Whether a text that repeats becomes a note."""

    STAYS = auto()
    GOES = auto()
    #: Only if a viewer shows it in another attribute of this span, and an earlier call had it in raw form.
    GOES_IF_SHOWN = auto()
    #: Only if it was first seen in another trace.
    GOES_IF_OLD = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    text: RepeatedText = RepeatedText.STAYS
    #: Whether a repeated object becomes `{}`.
    empties_object: bool = False
    #: Whether an array loses its repeated items. The last one always keeps its place.
    drops_items: bool = False
    #: Whether an array is one piece too, as an object is. Emptied, it becomes `[]`.
    array_is_one_piece: bool = False
    #: Whether objects and items are pieces at all. If not, only the strings in them are.
    values_are_pieces: bool = True
    #: Whether to look for pieces inside a text that is new, such as JSON in a string.
    looks_inside: bool = True
    #: Whether the value is a model call's instructions or tools, which other sessions may borrow.
    is_shareable: bool = False

    # The rules for what is inside the value. Where none is named, this same rule applies there too.

    members: Mapping[str, "Rule"] = field(default_factory=dict)
    #: By index. A negative one counts from the end.
    items: Mapping[int, "Rule"] = field(default_factory=dict)
    #: For the items that `items` does not name.
    other_items: "Rule | None" = None
    #: For the members and items that none of the above names.
    others: "Rule | None" = None
    #: For what a string holds.
    in_strings: "Rule | None" = None

    def for_member(self, name: str) -> "Rule":
        return self.members.get(name) or self.others or self

    def for_item(self, index: int, count: int) -> "Rule":
        named = self.items.get(index - count) or self.items.get(index)
        return named or self.other_items or self.others or self

    def with_members(self, members: Mapping[str, "Rule"]) -> "Rule":
        """This rule with more named members. These names count on this level only."""
        return replace(self, members={**self.members, **members}, others=self.others or self)

    def with_list_at(self, path: Path, list_rule: "Rule") -> "Rule":
        """This rule with another for a list that a ledger numbers.

        The values on the way to the list are no pieces and never go, so that restoring finds the list.
        """
        if not path:
            return list_rule
        step, others = path[0], self.others or self
        members = dict(self.members)
        items = {index: rule for index, rule in self.items.items() if index >= 0}
        if isinstance(step, str):
            members[step] = members.get(step, others).with_list_at(path[1:], list_rule)
        else:
            items[step] = items.get(step, others).with_list_at(path[1:], list_rule)
        return Rule(values_are_pieces=False, members=members, items=items, others=others)


def each(names: Iterable[str], rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names, rule)


#: Nothing goes. The value and its parts are still numbered, so that other values can rely on them.
#:     {"a": "OLD", "b": ["OLD", "new"]}  stays as it is
KEEP = Rule()

#: Whatever repeats goes.
#:     {"a": "OLD", "b": {"c": "OLD"}, "d": ["OLD", "new"]}  ->  {"a": "[…]", "b": {}, "d": ["new"]}
REMOVE = Rule(RepeatedText.GOES, empties_object=True, drops_items=True)

#: For a further copy of the tools, of which the last item would tell nothing.
#:     [TOOL_1, TOOL_2]  ->  []
REMOVE_COPY = replace(REMOVE, array_is_one_piece=True)

"""Which parts of a span's texts may be left out if they repeat, and which stay word for word."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

from freshspan.conventions import texts
from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import CALL_LISTS
from freshspan.engine.repeats.pool import Level
from freshspan.layout.attributes import FRESH
from freshspan.layout.lists.paths import Path


class Texts(IntEnum):
    """Whether a repeated text becomes a note."""

    STAY = auto()
    GO = auto()
    #: Only if a viewer shows it on this span, and an earlier call delivered it in raw form.
    GO_IF_SHOWN = auto()
    #: Only if it is no news in this trace.
    GO_IF_OLD = auto()


@dataclass(slots=True, eq=False)
class Rule:
    """What may happen to one value, and the rules for the values inside it."""

    texts: Texts = Texts.STAY
    #: Whether a repeated object becomes `{}`, and whether an array loses its repeated items.
    empties: bool = False
    drops: bool = False
    #: Whether an array is one piece too, as an object is. Emptied, it becomes `[]`.
    whole_arrays: bool = False
    #: Whether objects and items are pieces. In a list that a ledger numbers, only strings are.
    numbers_values: bool = True
    #: Whether to look for pieces inside a text that is new.
    looks_inside: bool = True
    #: By a member's name, or an item's index; a negative one counts from the end.
    children: Mapping[str | int, "Rule"] = field(default_factory=dict)
    #: For the other children; for other items, if they differ from members; and for what a string holds.
    #: None stands for this rule itself.
    default: "Rule | None" = None
    in_items: "Rule | None" = None
    in_strings: "Rule | None" = None

    def child(self, step: str | int) -> "Rule":
        return self.children.get(step) or self.default or self

    def item(self, index: int, count: int) -> "Rule":
        return (
            self.children.get(index - count)
            or self.children.get(index)
            or self.in_items
            or self.default
            or self
        )


_KEEP = Rule()
_KEEP_WHOLE = Rule(looks_inside=False)
_KEEP_LIST = Rule(numbers_values=False, in_strings=_KEEP_WHOLE)
_RAW_LIST = Rule(
    Texts.GO_IF_SHOWN, numbers_values=False, in_strings=replace(_KEEP_WHOLE, texts=Texts.GO_IF_SHOWN)
)

_DELTA = Rule(Texts.GO, empties=True, drops=True)
_DELTA_LIST = Rule(Texts.GO, numbers_values=False, in_strings=_DELTA)

# Under `turn`, an array's last item and an attribute's outermost object keep their members, so that they
# still tell what happened.
_OUTLINE = Rule(Texts.GO, drops=True)
_TURN = Rule(Texts.GO, empties=True, drops=True, children={-1: _OUTLINE})
_TURN_TOP = replace(_TURN, empties=False, default=_TURN)

# The input or output of a root or agent span.
# Its last item may be the last message, or a wrapper around a further list.
_LAST = Rule(drops=True, children=dict.fromkeys(texts.MESSAGE_MEMBERS, _KEEP))
_KEEP_LAST = Rule(Texts.GO, empties=True, drops=True, children={-1: _LAST}, in_items=_TURN)
_MESSAGE: dict[str | int, Rule] = {-1: _LAST, "message": _LAST, **dict.fromkeys(texts.CONTENT_MEMBERS, _KEEP)}
_SUMMARY_MEMBER = replace(
    _KEEP_LAST, texts=Texts.GO_IF_OLD, empties=False, children=_MESSAGE, default=_KEEP_LAST
)
_SUMMARY = Rule(
    drops=True,
    # A function's arguments are no history: any of them may hold one.
    children={**_MESSAGE, "args": Rule(numbers_values=False, default=_SUMMARY_MEMBER)},
    in_items=_TURN,
    default=_SUMMARY_MEMBER,
)

# A further copy of the tools. Its last item would tell nothing.
_COPY = replace(_DELTA, whole_arrays=True)

_FRESH_WRAPPER = Rule(children=dict.fromkeys(texts.TOOL_MEMBERS, Rule(whole_arrays=True)), default=_KEEP)
_FRESH = replace(_FRESH_WRAPPER, default=_FRESH_WRAPPER)

_DELTA_TOP = replace(_DELTA, children=dict.fromkeys(texts.TOOL_MEMBERS, _COPY), default=_DELTA)

_ECHO = Rule(drops=True, default=_KEEP_WHOLE, in_strings=_KEEP_WHOLE)
_REPLY = replace(
    _KEEP_LIST,
    default=_KEEP_LIST,
    children={
        **dict.fromkeys(texts.ECHO_MEMBERS, _ECHO),
        **dict.fromkeys((*texts.TOOL_MEMBERS, *texts.INSTRUCTION_MEMBERS), _COPY),
    },
)


@dataclass(frozen=True, slots=True, eq=False)
class Setting:
    """What decides the rules for one span. Make it with `setting_of`."""

    window: str
    kind: Kind
    #: Whether a viewer's tables show its input and output: it is a root or an agent.
    is_summary: bool
    #: None unless a ledger holds its history.
    freshness: str | None
    has_viewed_tools: bool


#: Equal settings are one object, which is far quicker to look up than five values.
setting_of = cache(Setting)


class ListPlace(NamedTuple):
    """A list that a ledger numbers, inside one attribute."""

    path: Path
    #: The items that stay word for word, counted from the end: the turn's question and the last message.
    protected: tuple[int, ...]


def rule_for(
    key: str, setting: Setting, in_viewed_event: bool, lists: tuple[ListPlace, ...]
) -> tuple[Level, Rule] | None:
    """The level and the rule of an attribute, or None if it is to be passed over."""
    if texts.UNTOUCHED.search(key):
        return None
    is_flat = key.startswith(texts.VIEWED_FLAT) or (in_viewed_event and key not in texts.VIEWED_JSON)
    is_viewed = is_flat or key in texts.VIEWED_JSON or key in texts.VIEWED_TOOLS
    is_call = setting.kind is Kind.CALL
    level = Level.OTHER_SPAN if not is_call else Level.VIEWED if is_viewed else Level.CALL
    if setting.window == "delta":
        if is_viewed and not is_flat and (is_call or lists):
            return level, _DELTA_LIST
        return level, _with_lists(_DELTA_TOP, [(each.path, _DELTA_LIST) for each in lists])
    if key.startswith(texts.FLAT_TOOLS) or (is_call and key in texts.VIEWED_TOOLS):
        return None
    if is_flat and setting.kind is Kind.OTHER and not setting.is_summary:
        return level, _TURN
    if is_flat or (is_viewed and (is_call or lists)):
        return level, _KEEP_WHOLE if is_flat else _KEEP_LIST
    return level, _turn_call_rule(key, setting, lists) if is_call else _turn_rule(key, setting)


def _turn_rule(key: str, setting: Setting) -> Rule:
    if setting.kind is Kind.TOOL and not texts.DESCRIPTION.search(key):
        return _KEEP
    return _SUMMARY if setting.is_summary and texts.INPUT_OR_OUTPUT.search(key) else _TURN_TOP


def _turn_call_rule(key: str, setting: Setting, lists: tuple[ListPlace, ...]) -> Rule:
    if texts.REPLY.search(key) and not lists:
        return _REPLY
    if setting.freshness == FRESH:
        return _with_lists(_FRESH, [(each.path, _KEEP_LIST) for each in lists])
    if texts.TOOLS.search(key) and not lists:
        return _COPY if setting.has_viewed_tools else _KEEP
    if texts.INSTRUCTIONS.search(key) and not lists:
        return _RAW_LIST
    named: dict[str | int, Rule] = dict.fromkeys(
        texts.TOOL_MEMBERS, _COPY if setting.has_viewed_tools else _KEEP
    )
    top = _TURN_TOP
    if lists or key in CALL_LISTS or not setting.freshness:
        named |= dict.fromkeys(texts.INSTRUCTION_MEMBERS, _RAW_LIST)
        if not lists and texts.INPUT_OR_OUTPUT.search(key):
            # A prompt in a form that no table knows: its last message is all that can be told.
            top, named = _SUMMARY, named | dict.fromkeys(texts.PROMPT_MEMBERS, _LAST)
    # Instructions and tools are members of the request, or of a wrapper such as `config`.
    inner = top.child("")
    wrapper = replace(inner, empties=False, children={**inner.children, **named}, default=inner.child(""))
    top = replace(top, children={**top.children, **named}, default=wrapper)
    raw = [
        (path, replace(_RAW_LIST, children=dict.fromkeys(kept, _KEEP_LIST), default=_RAW_LIST))
        for path, kept in lists
    ]
    return _with_lists(top, raw)


def _with_lists(rule: Rule, lists: list[tuple[Path, Rule]]) -> Rule:
    """The rule, with others at these paths. Nothing on the way to a list is left out or numbered."""
    for path, inner in lists:
        rule = _with_list(rule, path, inner)
    return rule


def _with_list(rule: Rule, path: Path, inner: Rule) -> Rule:
    if not path:
        return inner
    children = {step: child for step, child in rule.children.items() if step != -1}
    children[path[0]] = _with_list(rule.child(path[0]), path[1:], inner)
    return Rule(numbers_values=False, children=children, default=rule.default or rule)

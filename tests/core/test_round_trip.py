"""Any mix of histories, marks and agents restores exactly, in any order."""

import json
from contextlib import ExitStack

from hypothesis import given, settings
from hypothesis import strategies as st

import freshspan
from support.chat import assistant, calls, flat_messages, llm_attributes, result, system, tool, user
from support.rig import Rig, assert_same

# Few texts, so that messages repeat within a history and between histories.
texts = st.sampled_from(["yes", "continue", 'a "quoted" ], word', "é😀\n", "long " * 60])
additions = st.one_of(
    st.tuples(texts.map(user)),
    st.tuples(texts.map(assistant), texts.map(user)),
    st.tuples(texts.map(system)),
    texts.map(lambda text: (calls("a", "b"), result("a", text), result("b"))),
)
places = st.integers(0, 30)
changes = st.one_of(
    st.tuples(st.just("grow"), additions),
    st.tuples(st.just("grow"), additions),
    st.tuples(st.just("edit"), st.tuples(places, additions)),
    st.tuples(st.sampled_from(["slide", "delete", "rewind"]), places),
)
actions = st.one_of(
    st.tuples(st.just("call"), st.lists(st.tuples(st.integers(0, 2), changes), min_size=1, max_size=8)),
    st.tuples(st.sampled_from(["enter", "leave", "mark"]), st.sampled_from([None, "s0", "s1"])),
)
options = st.fixed_dictionaries(
    {
        "window": st.sampled_from(["turn", "delta"]),
        "turns": st.integers(1, 3),
        "max_turn_bytes": st.sampled_from([None, 0, 400]),
        "share_within": st.sampled_from(["session", "trace"]),
        "batched": st.booleans(),
    }
)
spacings = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])


def changed(history, how, argument):
    if how == "grow":
        return [*history, *argument]
    at = (argument[0] if how == "edit" else argument) % len(history)
    return {
        "edit": lambda: [*history[:at], *argument[1], *history[at + 1 :]],
        "slide": lambda: [history[0], *history[at + 1 :]],
        "delete": lambda: [*history[: at + 1], *history[at + 2 :]],
        "rewind": lambda: history[: at + 1],
    }[how]()


def play(rig, script, spacing):
    histories, agents = [[system(), user(f"start {n}")] for n in range(3)], []
    for action, argument in script:
        if action == "call":
            for n, change in argument:
                history = histories[n] = changed(histories[n], *change)
                tools = [tool(f"t{k}") for k in range(len(history) % 3)]
                request = json.dumps({"messages": history, "tools": tools}, **spacing)
                rig.emit(
                    llm_attributes(history, tools, session="s0" if n == 0 else None)
                    | {"input.value": request}
                )
        elif action == "enter":
            agents.append(ExitStack())
            agents[-1].enter_context(rig.agent(session=argument))
        elif action == "leave" and agents:
            agents.pop().close()
        elif action == "mark":
            freshspan.mark_compaction(argument)
    while agents:
        agents.pop().close()
    rig.provider.shutdown()


@settings(max_examples=200)
@given(st.lists(actions, min_size=3, max_size=12), options, spacings, st.randoms(use_true_random=True))
def test_every_span_restores_exactly_in_any_order(script, options, spacing, random):
    rig = Rig(**options)
    play(rig, script, spacing)
    spans = random.sample(rig.sink.delivered, len(rig.stock.delivered))
    restored = freshspan.restore(spans)
    assert [span.context for span in restored] == [span.context for span in spans]
    assert_same(restored, rig.stock.delivered)
    for span in spans:
        if span.name == "call":
            assert json.loads(span.attributes["input.value"])["messages"]
            assert flat_messages(span)

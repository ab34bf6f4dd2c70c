import json
import random

import pytest

from support.chat import assistant, calls, result, system, user
from support.restoring import STACKS, captured, exchange, in_file, restored, run
from support.rig import Rig


@pytest.fixture
def atif(tmp_path):
    def trajectories(spans, **options):
        found = restored(in_file(tmp_path / "in", spans), "atif", **options)
        for each in found:
            assert_well_formed(each)
        return found

    return trajectories


def assert_well_formed(trajectory):
    assert trajectory["schema_version"] == "ATIF-v1.8"
    references = []
    for number, step in enumerate(trajectory["steps"], 1):
        assert step["step_id"] == number
        assert step["source"] == "agent" or not {"tool_calls", "metrics", "model_name"} & set(step)
        for each in results(step):
            assert each.get("source_call_id") in [
                None,
                *(c["tool_call_id"] for c in step.get("tool_calls", ())),
            ]
            references += [ref["trajectory_id"] for ref in each.get("subagent_trajectory_ref", ())]
    inner = trajectory.get("subagent_trajectories", [])
    assert sorted(set(references)) == sorted(each["trajectory_id"] for each in inner)
    for each in inner:
        assert_well_formed(each)


def results(step):
    return step.get("observation", {}).get("results", [])


def is_boundary(step):
    return step.get("extra", {}).get("context_management") == {"type": "compaction", "boundary": "replace"}


def script(trajectory):
    return ["|" if is_boundary(step) else step["message"] for step in trajectory["steps"]]


@pytest.mark.parametrize("stack", STACKS)
def test_every_stack_is_one_trajectory_with_each_turn_once(atif, stack):
    bounded, stock = captured(stack)
    (trajectory,) = atif(bounded)
    assert [trajectory] == atif(stock)
    steps = [step for step in trajectory["steps"] if not step.get("is_copied_context")]
    questions = [step["message"] for step in steps if step["source"] == "user"]
    assert questions[0] == "Hi, what is your return policy for climbing ropes?"
    assert len(set(questions)) == len(questions) >= 6
    assert sum(map(is_boundary, steps)) == ("previous-id" not in stack)
    for step in steps:
        asked = [call["tool_call_id"] for call in step.get("tool_calls", ())]
        assert [each["source_call_id"] for each in results(step) if "source_call_id" in each] == asked
    assert trajectory["final_metrics"]["total_completion_tokens"] == 40 * sum("metrics" in s for s in steps)


@pytest.mark.parametrize("stack", ["langchain", "pydantic-ai"])
def test_a_sub_agent_hangs_on_the_call_that_started_it(atif, stack):
    (trajectory,) = atif(captured(stack)[0])
    (step,) = [
        s for s in trajectory["steps"] if s.get("tool_calls", [{}])[0].get("function_name") == "ask_billing"
    ]
    billing, summariser = trajectory["subagent_trajectories"]
    assert results(step)[0]["subagent_trajectory_ref"] == [{"trajectory_id": billing["trajectory_id"]}]
    assert [each["source"] for each in billing["steps"]] == ["system", "user", "agent", "agent"]
    assert summariser["steps"][-1]["message"].startswith("Summary")


def test_parallel_sub_agents_stay_apart(atif):
    rig = Rig()
    with rig.agent("lead"):
        history = exchange(rig, [user("q")], calls("a", "b"))
        for name in "ba":
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": name}
            with rig.span("tool", attributes), rig.agent(f"helper {name}"):
                exchange(rig, [user("same task")], assistant(name))
        exchange(rig, [*history, result("a"), result("b")], assistant("done"))
    (trajectory,) = atif(rig.spans)
    names = {each["trajectory_id"]: each["agent"]["name"] for each in trajectory["subagent_trajectories"]}
    hung = [
        names[each["subagent_trajectory_ref"][0]["trajectory_id"]] for each in results(trajectory["steps"][1])
    ]
    assert hung == ["helper a", "helper b"]


def test_an_agent_inside_an_agent_needs_no_tool(atif):
    rig = Rig()
    with rig.agent("lead"):
        history = exchange(rig, [user("q")], assistant("asking"))
        with rig.agent("inner"):
            exchange(rig, [user("task")], assistant("found"))
        exchange(rig, [*history, user("found")], assistant("done"))
    (trajectory,) = atif(rig.spans)
    assert script(trajectory) == ["q", "asking", "found", "done"]
    assert list(map(script, trajectory["subagent_trajectories"])) == [["task", "found"]]


def test_a_first_call_may_hold_only_instructions(atif):
    rig = Rig()
    history = exchange(rig, [system("S")], assistant("Hello"))
    exchange(rig, [*history, user("q")], assistant("a"))
    assert list(map(script, atif(rig.spans))) == [["S", "Hello", "q", "a"]]


def test_after_a_compaction_the_steps_are_the_new_context(atif):
    rig, history = Rig(), [system("S")]
    for turn in "1234":
        history = exchange(rig, [*history, user(f"q{turn}")], assistant(f"a{turn}"), session="s")
    exchange(rig, [system("S"), user("summary"), *history[-2:], user("q5")], assistant("a5"), session="s")
    (trajectory,) = atif(rig.spans)
    assert script(trajectory)[8:] == ["a4", "|", "S", "summary", "q4", "a4", "q5", "a5"]
    assert [s["message"] for s in trajectory["steps"] if s.get("is_copied_context")] == ["S", "q4", "a4"]


def test_a_compaction_that_keeps_most_messages_and_a_pending_call(atif):
    rig, history = Rig(), []
    for turn in "123456":
        history = exchange(rig, [*history, user(f"q{turn}")], assistant(f"a{turn}"))
    history = exchange(rig, [*history, user("q7")], calls("a"))
    history = exchange(rig, [user("summary"), *history[6:], result("a")], assistant("a7"))
    exchange(rig, [*history, user("q8")], assistant("a8"))
    (trajectory,) = atif(rig.spans)
    steps = [step for step in trajectory["steps"] if not step.get("is_copied_context")]
    assert script({"steps": steps})[12:] == ["q7", "", "|", "summary", "a7", "q8", "a8"]
    assert results(steps[13]) == [{"source_call_id": "a", "content": "result of a"}]


def test_a_second_conversation_in_a_session_is_no_compaction_if_the_first_goes_on(atif):
    rig, histories = Rig(), {"a": [system("S")], "b": [system("S")]}
    for turn, name in enumerate("aabab"):
        question, answer = user(f"{name}{turn}?"), assistant(f"{name}{turn}")
        histories[name] = exchange(rig, [*histories[name], question], answer, session="s")
    first, second = atif(rig.spans)
    assert script(first) == ["S", "a0?", "a0", "a1?", "a1", "a3?", "a3"]
    assert script(second) == ["S", "b2?", "b2", "b4?", "b4"]
    assert "is_copied_context" not in second["steps"][0]


def test_strangers_who_open_alike_stay_apart(atif):
    rig, shots = Rig(), [system("S"), user("x"), assistant("yes"), user("y"), assistant("no")]
    histories = {name: exchange(rig, [*shots, user("hi")], assistant("hello")) for name in "ab"}
    for name, history in histories.items():
        exchange(rig, [*history, user(name)], assistant("yes"))
    exchange(rig, [*shots, user("c")], assistant("yes"))
    assert sorted(script(each)[5:] for each in atif(rig.spans)) == [
        ["c", "yes"],
        ["hi", "hello", "a", "yes"],
        ["hi", "hello", "b", "yes"],
    ]


def test_a_sliding_window_of_repeated_messages_adds_each_once(atif):
    rig, history = Rig(), []
    for turn in range(8):
        history = exchange(rig, [*history[-6:], user("continue")], assistant(f"a{turn}"))
    (trajectory,) = atif(rig.spans)
    assert script(trajectory) == [text for turn in range(8) for text in ("continue", f"a{turn}")]


def test_masked_results_and_reworded_replies_are_no_new_steps(atif):
    rig = Rig()
    history = exchange(rig, [system("S"), user("q1")], calls("a"))
    exchange(rig, [*history, result("a", "long")], assistant("<think/>a1"))
    history = exchange(rig, [*history, result("a", "long"), assistant("a1"), user("q2")], assistant("a2"))
    history[3] = result("a", "masked")
    exchange(rig, [*history, user("q3")], assistant("a3"))
    (trajectory,) = atif(rig.spans)
    assert script(trajectory) == ["S", "q1", "", "<think/>a1", "q2", "a2", "q3", "a3"]
    assert results(trajectory["steps"][2]) == [{"source_call_id": "a", "content": "long"}]
    assert trajectory["steps"][-1]["extra"]["dropped_from_context"] == 1


@pytest.mark.parametrize("window", ["turn", "lossy"])
def test_an_incomplete_trajectory_says_so(atif, window):
    rig, history = Rig(window=window), [system("S")]
    for turn in "1234":
        history = exchange(rig, [*history, user(f"q{turn}")], assistant(f"a{turn}"), session="s")
    (trajectory,) = atif([rig.spans[0], *rig.spans[2:]], exit_code=1)
    assert script(trajectory)[-4:] == ["q3", "a3", "q4", "a4"]
    assert "|" not in script(trajectory) and "q2" not in script(trajectory)
    assert len(trajectory["extra"]["incomplete"]) == 2
    assert trajectory["steps"][-1]["extra"]["incomplete"]


def test_arguments_that_are_no_object_are_kept(atif):
    rig, reply = Rig(), calls("a")
    reply["tool_calls"][0]["function"]["arguments"] = '{"cut'
    exchange(rig, [user("q")], reply)
    (call,) = atif(rig.spans)[0]["steps"][1]["tool_calls"]
    assert (call["arguments"], call["extra"]) == ({}, {"raw_arguments": '{"cut'})


def test_a_directory_gets_a_file_for_each_trajectory_and_image(tmp_path):
    rig = Rig()
    exchange(
        rig,
        [user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}])],
        assistant("a"),
    )
    exchange(rig, [user("other")], assistant("b"))
    assert (
        run(
            "restore", in_file(tmp_path / "in", rig.spans), "--format", "atif", "-o", f"{tmp_path}/d/"
        ).exit_code
        == 0
    )
    messages = [
        json.loads(path.read_text())["steps"][0]["message"] for path in (tmp_path / "d").glob("*.json")
    ]
    messages.remove("other")
    ((part,),) = messages
    assert (part["type"], (tmp_path / "d" / part["source"]["path"]).read_bytes()) == ("image", b"PNG")


@pytest.mark.parametrize("reply", [lambda name: assistant(f"hello {name}"), calls])
@pytest.mark.parametrize("first_call_is_lost", [False, True])
def test_strangers_who_got_other_replies_to_the_same_opening_stay_apart(atif, reply, first_call_is_lost):
    rig = Rig()
    histories = {name: exchange(rig, [user("hi")], reply(name)) for name in ("ann", "bob")}
    for turn in "12":
        for name, history in histories.items():
            histories[name] = exchange(rig, [*history, user(f"{name}{turn}?")], assistant(f"{name}{turn}"))
    found = atif(rig.stock.delivered[first_call_is_lost:])
    assert len(found) == 2
    for trajectory in found:
        told = [[step["message"], step.get("tool_calls")] for step in trajectory["steps"]]
        assert len(told) == 6
        assert ("ann" in str(told)) != ("bob" in str(told))


@pytest.mark.parametrize("seed", range(20))
def test_anonymous_conversations_in_any_interleaving_come_out_as_they_went(atif, seed):
    rig, chance, histories = Rig(), random.Random(seed), {name: [system("S")] for name in "abcde"}
    for number, name in enumerate(chance.choices("abcde", k=25)):
        question = user(chance.choice(["hi", "yes"]))
        histories[name] = exchange(rig, [*histories[name], question], assistant(f"{name}{number:02}"))
    wanted = [[each["content"] for each in history] for history in histories.values() if history[1:]]
    assert sorted(map(script, atif(rig.spans))) == sorted(wanted)


def test_a_reply_that_comes_back_joined_to_its_prefill_is_no_new_step(atif):
    rig, history = Rig(), []
    for turn in "123":
        history.append(user(f"q{turn}"))
        exchange(rig, [*history, assistant("{")], assistant(f"a{turn}"), session="s")
        history.append(assistant(f"{{a{turn}"))
    (trajectory,) = atif(rig.spans)
    assert script(trajectory) == [text for turn in "123" for text in (f"q{turn}", "{", f"a{turn}")]


def test_a_dropped_message_counts_although_another_says_the_same(atif):
    rig, history = Rig(), []
    for turn in range(5):
        history = exchange(rig, [*history[-4:], user("yes")], assistant(f"a{turn}"), session="s")
    assert atif(rig.spans)[0]["steps"][-1]["extra"]["dropped_from_context"] == 2


def test_a_gap_after_the_first_question_does_not_split_an_anonymous_conversation(atif):
    rig, history = Rig(), []
    for turn in "123":
        history = exchange(rig, [*history, user(f"q{turn}")], assistant(f"a{turn}"))
    assert list(map(script, atif(rig.spans[::2], exit_code=1))) == [["q1", "a1", "q3", "a3"]]

import pytest

from freshspan.sources.files.reading import read_spans
from support.chat import assistant, calls, dialogue, llm_attributes, result, system, tool, user
from support.ordering import answers, text, uses
from support.replay import CAPTURES
from support.stored import agent, bounded, conversation, reported, span

NOTE = "Update the todo list."


def prompts(history):
    """The prompt of each call that led to this history, and of the next."""
    replies = [at for at, message in enumerate(history) if message["role"] == "assistant"]
    return [history[:at] for at in replies] + [history]


def reminded(turns):
    history = [system()]
    for turn in range(turns):
        history += [user(f"q{turn}"), user(NOTE), assistant(f"a{turn}")]
    return prompts(history[:-1])


def stamped(turns):
    return [[system(f"{'Be brief. ' * 20}It is 10:0{n}."), *dialogue(n)[1:]] for n in range(1, turns + 1)]


def waste_of(histories, **more):
    return reported(conversation(histories, **more)).waste


def causes(found):
    return [(cause.role, cause.change, cause.calls) for cause in found]


def span_id(each):
    return f"{each.context.span_id:016x}"


def test_copies_are_summed_over_the_prompts_that_hold_them():
    spans = conversation(reminded(4))
    waste = reported(spans).waste
    (copy,) = waste.copies
    assert (copy.role, copy.excerpt, copy.most_copies, copy.span_id) == ("user", NOTE, 4, span_id(spans[-1]))
    assert waste.copied_bytes == copy.resent_bytes == (1 + 2 + 3) * len(NOTE)
    assert waste.calls_with_copies == copy.calls == 3
    assert not waste.cache_breaks


@pytest.mark.parametrize("answer", ["yes", "Yes, please go ahead with the next one."])
def test_ordinary_repeats_are_not_listed_however_many(answer):
    history = [system(), *[user(answer), assistant("Done. Shall I go on with the next one?")] * 60]
    history += [user("q"), user(NOTE), calls("a", "b"), result("a", "ok"), result("b", "ok"), user(NOTE)]
    assert [copy.excerpt for copy in waste_of([history]).copies] == [NOTE]


def test_a_reminder_is_found_as_a_block_beside_different_results():
    history = [user("q")]
    for name in "abc":
        history += [uses(name), {"role": "user", "content": [*answers(name)["content"], text(NOTE)]}]
    assert [(copy.excerpt, copy.most_copies) for copy in waste_of([history]).copies] == [(NOTE, 3)]


def test_the_same_long_result_under_two_ids_is_a_copy():
    history = [user("q"), calls("a"), result("a", "é" * 500), calls("b"), result("b", "é" * 500)]
    assert [(copy.role, copy.resent_bytes) for copy in waste_of([history]).copies] == [("tool", 1000)]


def test_a_time_in_the_instructions_is_shown_where_it_changes():
    spans = conversation(stamped(4))
    (cause,) = reported(spans).waste.cache_breaks
    assert causes([cause]) == [("system", "changed", 3)]
    worst = cause.examples[0]
    assert (worst.previous_span_id, worst.span_id, worst.message) == (*map(span_id, spans[-2:]), 1)
    assert (worst.before[-6:], worst.after[-6:]) == ("10:03.", "10:04.")
    assert worst.resent_bytes == sum(len(str(message)) for message in dialogue(3)[1:])


def test_a_sliding_window_breaks_at_the_message_that_left():
    (cause,) = waste_of([[system(), *dialogue(turns)[-7:]] for turns in range(4, 8)]).cache_breaks
    assert causes([cause]) == [("user", "removed", 3)]
    assert (cause.examples[0].message, cause.examples[0].before) == (2, "q1")


def test_a_masked_result_breaks_within_one_long_turn():
    first = [user("q"), calls("a"), result("a"), calls("b"), result("b")]
    second = [*first[:2], result("a", "[cleared]"), *first[3:], calls("c"), result("c")]
    (cause,) = waste_of([first, second]).cache_breaks
    assert (cause.role, cause.examples[0].message, cause.examples[0].after) == ("tool", 3, "[cleared]")


def test_a_message_put_in_ahead_is_a_break():
    second = [system(), user("What I remember of you."), *dialogue(3)[1:]]
    assert causes(waste_of([dialogue(2), second]).cache_breaks) == [("user", "inserted", 1)]


def test_tools_in_another_order_are_a_break():
    spans = conversation([dialogue(1)], tools=[tool("a"), tool("b")])
    spans += conversation([dialogue(2)], 2, tools=[tool("b"), tool("a")])
    (cause,) = reported(spans).waste.cache_breaks
    assert (cause.role, cause.examples[0].message, cause.examples[0].after[:4]) == ("tools", None, "b, a")


def test_an_expired_reminder_is_only_a_change_at_the_end():
    step = [calls("a"), result("a")]
    waste = waste_of([[user("q1"), user(NOTE), *step], [user("q1"), *step, assistant("a1"), user("q2")]])
    assert (waste.cache_breaks, causes(waste.end_changes)) == ([], [("user", "removed", 1)])
    assert waste.end_changes[0].examples[0].before == NOTE


def test_side_calls_and_retries_are_no_breaks():
    title = [*dialogue(2), assistant("a2"), user("Give this a title.")]
    assert not waste_of([dialogue(2), title, dialogue(3), dialogue(3), dialogue(2), dialogue(4)]).cache_breaks


def test_a_guard_with_instructions_of_its_own_breaks_only_the_first_time():
    histories = [each for n in range(2, 7) for each in (dialogue(n), [system("Guard."), *dialogue(n)[1:]])]
    assert causes(waste_of(histories).cache_breaks) == [("system", "changed", 1)]


@pytest.mark.parametrize("session", ["s", None])
def test_interleaved_conversations_are_no_breaks(session):
    waste = waste_of([dialogue(n, topic) for n in range(1, 5) for topic in "abc"], session=session)
    assert (waste.calls, waste.cache_breaks, waste.end_changes) == (12, [], [])


def test_a_sub_agent_that_is_handed_the_history_is_no_break():
    outer = agent(0, 9, "main", "s")
    inner = agent(2, 4, "helper", parent=outer)
    spans = conversation([dialogue(2), dialogue(3)], 1, parent=outer, session=None)
    spans += conversation([[system("Help."), *dialogue(3)[1:]]], 3, parent=inner, session=None)
    assert not reported([*spans, inner, outer]).waste.cache_breaks


def test_a_compaction_is_a_break_only_if_nobody_marked_it():
    spans = conversation([dialogue(5), [system(), user("Summary."), *dialogue(6)[4:]]])
    assert len(reported(spans).waste.cache_breaks) == 1
    assert not reported([*spans, span({"session.id": "s"}, 1.8, marks=[1.9])]).waste.cache_breaks


def test_moving_cache_markers_are_no_breaks():
    waste = reported(read_spans(CAPTURES / "anthropic.otlp.jsonl.gz")).waste
    assert (waste.calls, waste.cache_breaks, waste.end_changes) == (14, [], [])


def test_tokens_are_reported_only_where_spans_give_them():
    silent = waste_of(stamped(3))
    assert silent.prompt_tokens is silent.cache_breaks[0].prompt_tokens is None
    counted = waste_of(stamped(3), extra={"llm.token_count.prompt": 100})
    assert (counted.prompt_tokens, counted.cache_breaks[0].prompt_tokens) == (300, 200)
    assert counted.cached_tokens is None


@pytest.mark.parametrize("histories", [reminded(5), stamped(5)])
def test_bounded_spans_show_the_same_waste_as_stock_ones(histories):
    spans = conversation(histories)
    assert reported(bounded(spans, window="delta")).waste == reported(spans).waste


def test_a_prompt_with_a_gap_is_left_out_and_is_no_break():
    spans = bounded(conversation([dialogue(n) for n in range(1, 6)]), window="delta")
    waste = reported(spans[:2] + spans[3:]).waste
    assert (waste.calls, waste.skipped_calls, waste.cache_breaks) == (2, 2, [])


def test_a_call_that_two_instrumentors_recorded_counts_once():
    outer = conversation(reminded(3))
    inner = [span(dict(each.attributes), 1.1 + n, 1.2 + n, parent=each) for n, each in enumerate(outer)]
    report = reported(outer + inner)
    assert (report.model_calls, report.waste.copied_bytes) == (3, reported(outer).waste.copied_bytes)


@pytest.mark.parametrize("prepare", [list, bounded])
def test_calls_are_compared_in_the_conversations_order_across_workers(prepare):
    spans = [span(llm_attributes(h, (), "s"), n, worker=f"w{n % 4}") for n, h in enumerate(stamped(8))]
    (cause,) = reported(prepare(spans)).waste.cache_breaks
    assert cause.calls == 7
    assert (cause.examples[0].previous_span_id, cause.examples[0].span_id) == tuple(map(span_id, spans[-2:]))


def test_two_users_of_one_session_id_are_never_compared():
    spans = []
    for name in "ab":
        histories = [[system(f"You help {name}."), *dialogue(n)[1:]] for n in range(2, 6)]
        spans += conversation(histories, extra={"user.id": name})
    waste = reported(spans).waste
    assert (waste.calls, waste.cache_breaks, waste.end_changes) == (8, [], [])

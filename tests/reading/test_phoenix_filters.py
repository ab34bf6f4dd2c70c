"""Conditions in Phoenix's filter language, widened. What they find is tested against the real Phoenix."""

import pytest

from freshspan.proxy.reading.phoenix import filters


@pytest.mark.parametrize(
    "condition",
    [
        "span_kind  ==  'LLM'",
        "'x' in name",
        "input.value in ['x']",
        "'x' in llm.input_messages",
        "'x' in input.value and",
        "metadata['freshspan_omitted'] > 0",
        "",
    ],
)
def test_a_condition_that_needs_nothing_or_cannot_be_read_stays_to_the_letter(condition):
    assert filters.widened_for_spans(condition) == condition


@pytest.mark.parametrize(
    "searched",
    ["input.value", "str(input.value)", "attributes['input']['value']", "attributes[['input', 'value']]"],
)
def test_each_spelling_of_the_input_is_widened(searched):
    assert "input_messages" in filters.widened_for_spans(f"'x' in {searched}")


def test_the_rest_of_a_condition_applies_to_the_further_matches_too():
    def further(name, text):
        return f"trace_id in [{name + text!r}]"

    widened = filters.widened_for_roots(
        "'a' in input and 'b' not in input or 'c' in name", ["input"], further
    )
    assert widened == (
        "('a' in input or trace_id in ['inputa'])"
        " and ('b' not in input and (not trace_id in ['inputb'])) or 'c' in name"
    )

"""A call's request as JSON, with every value just as it was recorded."""

from freshspan.conventions.calls import REQUESTS
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.values import dumps, escaped, parsed, present


def request_json(call: Call) -> str:
    """The recorded request's own text, or where a span has only the pieces, an object made of them."""
    call = call.with_notes or call
    prompt = call.prompt
    # Whatever `input.value` is beside `gen_ai.input.messages`, a backend derived it.
    is_derived = prompt.address and prompt.address.attribute == "gen_ai.input.messages"
    for value in () if is_derived else map(call.span.attributes.get, REQUESTS):
        if (request := parsed(value)) and not isinstance(request, str):
            return escaped(value) if isinstance(value, str) else dumps(value)
    instructions = [each.value for each in prompt.instructions]
    pieces = present(
        system_instructions=instructions[0] if len(instructions) == 1 else instructions or None,
        messages=[message.value for message in prompt.messages],
        tools=[tool.value for tool in prompt.tools] or None,
    )
    return dumps({**present(model=prompt.model or None), **prompt.parameters, **pieces})

"""A call's request as JSON, with every value just as it was recorded."""

import json
import re

from freshspan.prompts.calls import Call
from freshspan.prompts.values import as_json, parsed, present
from freshspan.prompts.wording import UNSAFE

_WHOLE_REQUESTS = ("input.value", "gcp.vertex.agent.llm_request")
#: In JSON these can stand only inside a string, where an escape means the same.
_UNSAFE = re.compile(f"[{UNSAFE}]")


def request_json(call: Call) -> str:
    """The recorded request's own text, or where a span has only the pieces, an object made of them."""
    return _escaped(_recorded(call) or _assembled(call))


def dumps(value: object, indent: int | None = None) -> str:
    """JSON that is safe to print, and in which nothing but a line's end can be taken for one."""
    return _escaped(json.dumps(value, ensure_ascii=False, indent=indent, default=as_json))


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _recorded(call: Call) -> str | None:
    attributes, address = call.restored.span.attributes, call.prompt.address
    if address and address.attribute == "gen_ai.input.messages":
        # Whatever `input.value` is beside it, a backend derived it.
        return None
    for key in _WHOLE_REQUESTS:
        value = attributes.get(key)
        if parsed(value) and not isinstance(parsed(value), str):
            return value if isinstance(value, str) else dumps(value)
    return None


def _assembled(call: Call) -> str:
    prompt = call.prompt
    instructions = [each.value for each in prompt.instructions]
    pieces = present(
        system_instructions=instructions[0] if len(instructions) == 1 else instructions or None,
        messages=[message.value for message in prompt.messages],
        tools=[tool.value for tool in prompt.tools] or None,
    )
    return dumps({**present(model=prompt.model or None), **prompt.parameters, **pieces})

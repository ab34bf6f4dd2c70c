"""Tell from how a text begins and ends whether it is JSON, a `repr` or free text."""

import json
import re
from itertools import accumulate

from freshspan.layout.literals import JSON_STRING, OPEN_JSON_STRING
from freshspan.layout.pieces.splitting import ARRAY, OBJECT, RECORD, SEQUENCE

# Text that does not begin and end like a `repr` is free text, which `turn` never cuts.
#: A class's name: `messages.Human`, `Result[str]`.
_NAME = rb"[\w.]{1,200}(?:\[[\w.,\[\] ]{1,200}\])?"
#: `Human(`
_REPR_CALL = re.compile(_NAME + rb"\(")
#: As Pydantic prints a model: `id=3 content='`
_REPR_FIELDS = re.compile(
    rb"""(?:<[\w.]{1,200} )?(?:\w{1,200}=[^\s'"]{1,60} ){0,50}\w{1,200}=(?:['"\[{]|%s\()""" % _NAME
)
#: `['`, `(Human(`, `[1,`
_REPR_SEQUENCE = re.compile(
    rb"""[\[(]\s*(?:b?['"]|[\[({]|%s\(|<[\w.]+[ :]|(?:[-0-9.]+|None|True|False|NaN|nan),)""" % _NAME
)
#: `{'`, `{1:`
_REPR_DICT = re.compile(rb"""\{\s*(?:['"]|[-0-9]+:)""")
_JSON_START = re.compile(rb"[ \t\r\n]{0,200}([\[{])")
_JSON_CONTAINER = re.compile(rb"""\s{0,200}(?:\{\s*"|\[\s*(?:[\[{"0-9-]|true|false|null|NaN))""")
_JSON_STRING = re.compile(JSON_STRING.encode())
#: A string, or what is left of one where a text ends early.
_ANY_STRING = re.compile(OPEN_JSON_STRING.encode() + rb'(?:"|\\?\Z)', re.DOTALL)
#: Deeper JSON might split here, and overflow the stack of whoever restores it.
_MAX_NESTING = 400
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NESTING_STEPS = dict(zip(b"[]{}", (1, -1, 1, -1), strict=True))
#: By the first two bytes of a text.
_USUAL_WAYS = {b'{"': (OBJECT, RECORD), **dict.fromkeys((b"[{", b"[[", b'["'), (ARRAY, SEQUENCE))}


def is_json_string(text: bytes) -> bool:
    return text.endswith(b'"') and _JSON_STRING.fullmatch(text) is not None


def is_json_container(text: bytes) -> bool:
    """The test is loose, since it decides only what stands in a hole."""
    return _JSON_CONTAINER.match(text) is not None and text[-200:].rstrip().endswith((b"]", b"}"))


def is_json_lines(text: bytes) -> bool:
    return b"}\n{" in text


def is_broken_json(text: bytes) -> bool:
    """Such a text goes out as it came, though it might split as a `repr`."""
    if not text.startswith((b'{"', b'[{"')):
        return False
    try:
        json.loads(text, strict=False, parse_int=str)
    except (ValueError, RecursionError):
        return True
    return False


def is_too_deep(text: bytes) -> bool:
    if len(text) < 2 * _MAX_NESTING or text.count(b"[") + text.count(b"{") <= _MAX_NESTING:
        return False
    if not text.lstrip().startswith((b"[", b"{", b'"')) or _nesting(text) <= _MAX_NESTING:
        return False
    # The slowest test comes last. Brackets in strings do not count, such as those of coloured logs.
    return _nesting(_ANY_STRING.sub(b"", text)) > _MAX_NESTING


def _nesting(text: bytes) -> int:
    return max(accumulate(map(_NESTING_STEPS.__getitem__, text.translate(None, _NOT_BRACKETS))), default=0)


def ways_to_split(text: bytes, is_text: bool) -> tuple[str, ...]:
    """The likelier first. What is not JSON, as it is with a `NaN` in it, may still split as a `repr`."""
    if usual := _USUAL_WAYS.get(text[:2]):
        return usual
    opening = _JSON_START.match(text)
    if opening and opening[1] == b"{":
        return (OBJECT, RECORD) if text.endswith(b"}") and _REPR_DICT.match(text) else (OBJECT,)
    if opening or text.startswith(b"("):
        ways = (ARRAY,) if opening else ()
        return (*ways, SEQUENCE) if _REPR_SEQUENCE.match(text) else ways
    if is_text and (
        (_REPR_FIELDS.match(text) and b"\n" not in text) or (text.endswith(b")") and _REPR_CALL.match(text))
    ):
        return (RECORD,)
    return ()

"""Quick signs that a text or an encoded span may hold a conversation.

A false sign costs only a closer look. Each pattern begins with a literal, because `re` searches for those
many times faster than for alternatives.
"""

import re

# A quote may be escaped: some frameworks write each message as JSON inside a string.
_QUOTE = r"""\\?["']"""
#: Between a member's name and its text: in JSON or a `repr`, and in protobuf.
_THEN_TEXT = rf"(?:{_QUOTE} ?: ?{_QUOTE}|\x12.\n.)"

#: A member named `role` that has a speaker's name. Lists of users have these too.
_ROLE = rf"role{_THEN_TEXT}(?i:user|human|tool|assistant|model|system|developer)"
#: What such lists lack.
_CONTENT = ("content", "parts", "text")
#: Names that are signs wherever they stand: `{"assistant": ...}`, `HumanMessage(...)`. Their first letter may
#: be in either case.
_SPEAKERS = (
    rf"ssistant(?:{_QUOTE}|: )",
    rf"uman(?:{_QUOTE}|: |Message)",
    rf"ystem(?:{_QUOTE}|: )",
)


def _compiled(pattern: str) -> tuple[re.Pattern[str], re.Pattern[bytes]]:
    return re.compile(pattern, re.DOTALL), re.compile(pattern.encode(), re.DOTALL)


_ROLE_IN_TEXT, _ROLE_IN_BYTES = _compiled(_ROLE)
_SPEAKERS_IN_TEXT, _SPEAKERS_IN_BYTES = zip(*map(_compiled, _SPEAKERS), strict=True)


def text_has_sign(text: str) -> bool:
    if _ROLE_IN_TEXT.search(text) and any(name in text for name in _CONTENT):
        return True
    return any(pattern.search(text) for pattern in _SPEAKERS_IN_TEXT)


def protobuf_has_sign(encoded: bytes) -> bool:
    """For an encoded span, or for any span of an encoded request."""
    if _ROLE_IN_BYTES.search(encoded) and any(name.encode() in encoded for name in _CONTENT):
        return True
    return any(pattern.search(encoded) for pattern in _SPEAKERS_IN_BYTES)

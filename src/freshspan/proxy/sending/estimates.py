"""How much memory it takes to read a request, told from its bytes before any of it is parsed.

A parsed value takes far more memory than its encoding, so values are counted as well as bytes. In protobuf,
each small value brings tags and lengths below 32, and in JSON a bracket or a comma. Text has few of these.
"""

from collections.abc import Iterator

_BYTES_PER_MARK = 100
_PROTOBUF_MARKS = bytes(range(32))
_JSON_MARKS = b"{[,"
#: What precedes each number in an array of doubles, as in an embedding.
_DOUBLE_IN_ARRAY = b"\x0a\x09\x21"
#: Such a number has about three marks, and takes only as much memory as one stands for.
_SPARE_MARKS_PER_DOUBLE = 2
#: Counting holds Python's lock, and so is done in steps.
_STEP_BYTES = 2**20


def to_unpack(data: bytes) -> int:
    """For cutting a request into its encoded spans."""
    return 2 * len(data)


def to_open(data: bytes, largest_span: int) -> int:
    """Besides that, for reading every span of a request and bounding it."""
    marks = 0
    for step in _steps(data):
        in_step = _count(step, _PROTOBUF_MARKS)
        # Embeddings are dense with marks. In text, looking for them would take time for nothing.
        if in_step > len(step) // 10:
            in_step -= _SPARE_MARKS_PER_DOUBLE * step.count(_DOUBLE_IN_ARRAY)
        marks += in_step
    return 2 * len(data) + largest_span + _BYTES_PER_MARK * marks


def to_split_json(data: bytes) -> int:
    """For cutting a JSON request into its spans, each of which follows a comma."""
    return _BYTES_PER_MARK * sum(step.count(b",") for step in _steps(data))


def to_parse_json(data: bytes) -> int:
    marks = sum(_count(step, _JSON_MARKS) for step in _steps(data))
    return 3 * len(data) + 3 * _BYTES_PER_MARK * marks


def _steps(data: bytes) -> Iterator[bytes]:
    for start in range(0, len(data), _STEP_BYTES):
        yield data[start : start + _STEP_BYTES]


def _count(data: bytes, marks: bytes) -> int:
    return len(data) - len(data.translate(None, marks))

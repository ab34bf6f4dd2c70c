"""Decompress a body in any encoding that an OpenTelemetry Collector takes, within the limit on its size."""

import mmap
import sys
import zlib
from collections.abc import Callable
from functools import partial
from io import BytesIO

import cramjam

from freshspan.proxy.sending.answers import Refusal
from freshspan.proxy.sending.bodies import Body, BodyBuffer

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

#: Deflate expands at most about a thousandfold, so a step gives at most 4 MB.
_INFLATE_STEP_BYTES = 4096
_STEP_BYTES = 2**20
_SNAPPY_FRAMES = b"\xff\x06\x00\x00sNaPpY"
#: How a message starts in each encoding of gRPC. Anything else is taken for deflate.
_FIRST_BYTES = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", _SNAPPY_FRAMES: "x-snappy-framed"}


def decompress(body: Body, output: BodyBuffer) -> bytes:
    """The body's encoding is one of `DECOMPRESSORS`. Raises `Refusal` if it is broken or too large."""
    try:
        DECOMPRESSORS[body.encoding](body.data, output)
    except (zlib.error, zstd.ZstdError, EOFError, cramjam.DecompressionError):
        raise Refusal(400, f"the body is not valid {body.encoding}") from None
    return output.data()


def encoding_of(compressed: bytes) -> str:
    for start, encoding in _FIRST_BYTES.items():
        if compressed.startswith(start):
            return encoding
    return "deflate"


def _inflate(window_bits: int, data: bytes, output: BodyBuffer) -> None:
    inflater = zlib.decompressobj(window_bits)
    for start in range(0, len(data), _INFLATE_STEP_BYTES):
        step = data[start : start + _INFLATE_STEP_BYTES]
        while step:
            # A gzip body may be several streams in a row.
            if inflater.eof:
                inflater = zlib.decompressobj(window_bits)
            output.add(inflater.decompress(step))
            step = inflater.unused_data
    if not inflater.eof:
        raise EOFError


def _zstd(data: bytes, output: BodyBuffer) -> None:
    with zstd.ZstdFile(BytesIO(data)) as file:
        while piece := file.read(_STEP_BYTES):
            output.add(piece)


def _snappy(data: bytes, output: BodyBuffer) -> None:
    """Collectors send one block under this name. Older ones send frames under it."""
    if data.startswith(_SNAPPY_FRAMES):
        _at_once(cramjam.snappy.decompress_into, data, output)
    else:
        output.check_size(cramjam.snappy.decompress_raw_len(data))
        _at_once(cramjam.snappy.decompress_raw_into, data, output)


def _at_once(decompress_into: Callable[..., int], data: bytes, output: BodyBuffer) -> None:
    """cramjam cannot work in steps. So it writes into a map, which takes memory only where it is written."""
    with mmap.mmap(-1, output.max_bytes) as space:
        try:
            size = decompress_into(data, space)
        except cramjam.DecompressionError as error:
            if "failed to write" in str(error):
                output.check_size(output.max_bytes + 1)
            raise
        for start in range(0, size, _STEP_BYTES):
            output.add(space[start : min(start + _STEP_BYTES, size)])


#: By `Content-Encoding`.
DECOMPRESSORS: dict[str, Callable[[bytes, BodyBuffer], None]] = {
    "gzip": partial(_inflate, 16 + zlib.MAX_WBITS),
    "deflate": partial(_inflate, zlib.MAX_WBITS),
    "zlib": partial(_inflate, zlib.MAX_WBITS),
    "zstd": _zstd,
    "snappy": _snappy,
    "x-snappy-framed": partial(_at_once, cramjam.snappy.decompress_into),
    "lz4": partial(_at_once, cramjam.lz4.decompress_into),
}

"""Put sealed spans together into an encoded request."""

from collections import defaultdict
from collections.abc import Sequence

from freshspan.proxy.sending.sealed import RESOURCE_SPANS, SCOPE_SPANS, SPANS, SealedSpan


def pack(spans: Sequence[SealedSpan]) -> bytes:
    """An encoded request. Spans of one resource and scope come together, and keep their order."""
    tree: defaultdict[bytes, defaultdict[bytes, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for span in spans:
        tree[span.envelope.resource][span.envelope.scope] += _as_field(SPANS, [span.encoded])
    request = [spans[0].envelope.request] if spans else []
    for resource, scopes in tree.items():
        members = [resource]
        for scope, encoded_spans in scopes.items():
            members += _as_field(SCOPE_SPANS, [scope, *encoded_spans])
        request += _as_field(RESOURCE_SPANS, members)
    return b"".join(request)


def _as_field(number: int, pieces: list[bytes]) -> list[bytes]:
    """The pieces of a message behind its tag and length. protobuf itself would copy them at each level."""
    head, length = bytearray([number << 3 | 2]), sum(map(len, pieces))
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return [bytes(head), *pieces]

"""Bodies in each compression that a Collector takes."""

import gzip
import sys
import zlib
from types import SimpleNamespace

import cramjam
import pytest
from google.rpc.status_pb2 import Status

import freshspan
from support import servers
from support.proxy_ends import Recorder, conversation, encoded, post
from support.rig import assert_same

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 3_000_000
FLAGS = ("--max-body-bytes", MAX_BODY_BYTES)
COMPRESSORS = [
    pytest.param(encoding, lambda data, compress=compress: bytes(compress(data)), id=name or encoding)
    for encoding, compress, name in [
        ("gzip", gzip.compress, None),
        ("deflate", zlib.compress, None),
        ("zlib", zlib.compress, None),
        ("zstd", zstd.compress, None),
        ("snappy", cramjam.snappy.compress_raw, None),
        ("snappy", cramjam.snappy.compress, "snappy, as older Collectors frame it"),
        ("x-snappy-framed", cramjam.snappy.compress, None),
        ("lz4", cramjam.lz4.compress, None),
    ]
]
#: What the Collector's two OTLP exporters offer.
OFFERED = {
    "otlphttp": ["none", "gzip", "zlib", "deflate", "zstd", "snappy", "x-snappy-framed", "lz4"],
    "otlp": ["none", "gzip", "zstd", "snappy"],
}


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
def test_spans_are_bounded_and_go_on_in_gzip(proxy, backend, session, encoding, compress):
    calls, others = conversation(6, session), [Recorder().emit({"db.query.text": "ab" * 1_200_000})]
    for spans in (calls, others):
        assert post(proxy, compress(encoded(spans)), {"Content-Encoding": encoding}).ok
    assert [request.headers["Content-Encoding"] for request in backend.requests] == ["gzip", "gzip"]
    assert len(backend.requests[0].data) < len(encoded(calls))
    backend.assert_holds(calls + others)


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
def test_a_body_that_is_broken_or_grows_too_large(proxy, backend, encoding, compress):
    whole = compress(encoded(conversation(6)))
    for body, status, words in [
        (b"\x07hunter2", 400, f"not valid {encoding}"),
        (whole[: len(whole) // 2], 400, f"not valid {encoding}"),
        (compress(bytes(MAX_BODY_BYTES + 1)), 413, "--max-body-bytes"),
    ]:
        response = post(proxy, body, {"Content-Encoding": encoding})
        assert (response.status_code, words in Status.FromString(response.content).message) == (status, True)
    assert not backend.requests
    assert proxy.metric("proxy_reserved_bytes") == 0


def test_several_zstd_frames_in_a_row(proxy, backend, session):
    spans = conversation(2, session)
    body = b"".join(zstd.compress(encoded([span])) for span in spans)
    assert post(proxy, body, {"Content-Encoding": "zstd"}).ok
    backend.assert_holds(spans)


@pytest.mark.servers
def test_a_real_collector_sends_with_each_compression(proxy, backend):
    exporters = {}
    for kind, compressions in OFFERED.items():
        for compression in compressions:
            name = f"{kind}/{compression}"
            exporters[name] = {
                "endpoint": proxy.url if kind == "otlphttp" else proxy.grpc_address,
                "compression": compression,
                "headers": {"x-exporter": name},
                "tls": {"insecure": True},
                "timeout": "60s",
                "sending_queue": {"enabled": False},
                "retry_on_failure": {"enabled": False},
            }
    (address,) = servers.free_addresses(1)
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": exporters,
        "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": list(exporters)}}},
    }
    spans = conversation(30)
    with servers.collector(config, address):
        response = post(SimpleNamespace(url=f"http://{address}"), spans)
    assert response.ok, response.content
    assert sorted(request.headers["x-exporter"] for request in backend.requests) == sorted(exporters)
    for request in backend.requests:
        assert len(request.data) < len(encoded(spans)) / 3
        assert_same(freshspan.restore(request.spans), spans)

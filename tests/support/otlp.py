"""OTLP JSON with every field set."""


def pairs(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


IDS = {"traceId": "00" + "ab" * 15, "spanId": "00" + "cd" * 7}
SOME = {"attributes": pairs(a={"stringValue": "é😀"}), "droppedAttributesCount": 2}
EVERYTHING = {
    **IDS,
    "parentSpanId": "ef" * 8,
    "traceState": "vendor=1,other=2",
    "flags": 0x300,
    "name": "call",
    "kind": 3,
    "startTimeUnixNano": "1798700989864755472",
    "endTimeUnixNano": "1798700989950502572",
    "attributes": pairs(
        text={"stringValue": ""},
        no={"boolValue": False},
        large={"intValue": "-9223372036854775808"},
        whole={"doubleValue": 1.0},
        nan={"doubleValue": "NaN"},
        low={"doubleValue": "-Infinity"},
        raw={"bytesValue": "//4A"},
        nothing={},
        nested={"arrayValue": {"values": [{"kvlistValue": {"values": pairs(n={"intValue": "0"})}}, {}]}},
    ),
    "droppedAttributesCount": 1,
    "events": [{"timeUnixNano": "5", "name": "compaction", **SOME}],
    "droppedEventsCount": 3,
    "links": [{**IDS, "traceState": "a=b", "flags": 0x101, **SOME}],
    "droppedLinksCount": 4,
    "status": {"code": 2, "message": "failed"},
}


def request(*spans):
    """In protobuf's order, where a schema URL follows the spans that it is about."""
    scoped = {"scope": {"name": "lib", "version": "1", **SOME}, "spans": list(spans), "schemaUrl": "s"}
    return {"resourceSpans": [{"resource": SOME, "scopeSpans": [scoped], "schemaUrl": "r"}]}

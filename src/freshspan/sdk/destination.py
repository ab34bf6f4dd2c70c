"""Tell where an exporter's spans end up, through any layers that are wrapped around it."""

import os
from inspect import getattr_static

from freshspan.engine import langfuse
from freshspan.sdk.parts import parts_behind

#: The OTLP exporters keep their URL in the first, whether it came from an argument or a variable.
_URL_ATTRIBUTES = ("_endpoint", "endpoint")
#: Langfuse's SDK sends to this path, where it is set, in place of its usual one.
_LANGFUSE_PATH_VARIABLE = "LANGFUSE_OTEL_TRACES_EXPORT_PATH"


def sends_to_langfuse(processor_or_exporter: object) -> bool:
    parts = parts_behind([processor_or_exporter])
    addresses = [getattr_static(part, name, None) for part in parts for name in _URL_ATTRIBUTES]
    urls = [address for address in addresses if isinstance(address, str)]
    if any(map(langfuse.is_its_url, urls)):
        return True
    # Its SDK alone is no sign, since that can be given an exporter to any backend.
    has_its_sdk = any(type(part).__module__.startswith("langfuse.") for part in parts)
    own_path = os.environ.get(_LANGFUSE_PATH_VARIABLE)
    return has_its_sdk and bool(own_path) and any(url.endswith(f"/{own_path}") for url in urls)

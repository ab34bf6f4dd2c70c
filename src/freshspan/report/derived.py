"""Phoenix stores `gen_ai.*` content twice: as it came, and converted. Only the first was sent."""

import json
from contextlib import suppress

from openinference.semconv.resource import ResourceAttributes
from openinference.semconv.trace import SpanAttributes

from freshspan.sources import shapes
from freshspan.sources.phoenix.gen_ai import derived_keys
from freshspan.spans import Span

_PARAMETERS = SpanAttributes.TOOL_PARAMETERS


def without_derived(span: Span) -> Span:
    """The same object if the span is not from Phoenix, or Phoenix derived none of its content."""
    attributes = span.attributes
    if not _is_from_phoenix(span) or not any(key.startswith("gen_ai.") for key in attributes):
        return span
    # `derived_keys` takes the attributes as Phoenix gives them, with the parameters of a tool flattened.
    as_stored = dict(attributes)
    with suppress(KeyError, TypeError, ValueError):
        as_stored.update(shapes.flatten(_PARAMETERS, json.loads(as_stored.pop(_PARAMETERS))))
    derived = {_PARAMETERS if key.startswith(_PARAMETERS) else key for key in derived_keys(as_stored)}

    # What a layout names was sent, even if Phoenix would have derived the very same.
    layout = shapes.sent_layout(attributes)
    named = {_list_of(text.attribute) for text in layout.texts}
    named.update(_list_of(entry.attribute) for entry in layout.lists)
    derived = {key for key in derived if _list_of(key) not in named}
    if not derived:
        return span
    return span.with_content({key: attributes[key] for key in attributes if key not in derived}, span.events)


def _is_from_phoenix(span: Span) -> bool:
    """Phoenix keeps nothing of a resource but the project's name."""
    return span.origin.resource.keys() <= {ResourceAttributes.PROJECT_NAME}


def _list_of(key: str) -> str:
    """`llm.tools` for `llm.tools.0.tool.json_schema`. Every derived name has two parts."""
    return ".".join(key.split(".", 2)[:2])

"""What steps between freshspan and a backend do to spans."""

import json

from opentelemetry.sdk.trace import Event, ReadableSpan


def rewritten(span, change):
    """The span after `change(key, text)` was applied to each text of it and of its events."""

    def changed(attributes):
        return {
            key: change(key, value) if isinstance(value, str) else value for key, value in attributes.items()
        }

    events = [Event(event.name, changed(event.attributes), event.timestamp) for event in span.events]
    return with_content(span, changed(span.attributes), events)


def with_content(span, attributes, events):
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        attributes,
        events,
        start_time=span.start_time,
        end_time=span.end_time,
    )


def with_sorted_members(span, by=None, **spacing):
    """As a step leaves it that parses each JSON object or array, and writes it again."""

    def sort(members):
        return dict(sorted(members, key=lambda member: by(member[0]) if by else member[0]))

    def change(key, text):
        try:
            value = json.loads(text, object_pairs_hook=sort)
        except ValueError:
            return text
        return json.dumps(value, **spacing) if isinstance(value, dict | list) else text

    return rewritten(span, change)


def meaning(span):
    """A span's content with its JSON parsed, so that the order of members and the spacing do not count."""

    def parsed(value):
        try:
            return json.loads(value) if isinstance(value, str) else value
        except ValueError:
            return value

    holders = [span.attributes, *(event.attributes for event in span.events)]
    return [{key: parsed(value) for key, value in attributes.items()} for attributes in holders]

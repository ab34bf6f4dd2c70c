"""The one error that reading spans raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from freshspan.otlp.json_messages import FormatError


class SourceError(Exception):
    """A file or a server did not give its spans. The message is for users, and holds no key or content."""


@contextmanager
def decoding(where: str) -> Iterator[None]:
    """Turn whatever data of the wrong shape makes a decoder raise into a `SourceError`."""
    try:
        yield
    except FormatError as error:
        raise SourceError(f"{where}: {error}") from None
    except KeyError as error:
        raise SourceError(f"{where}: the field {error} is missing") from None
    except RecursionError:
        raise SourceError(f"{where}: a value is nested too deeply") from None
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
        # The cause is left out, since it may quote the value.
        raise SourceError(f"{where}: a field of a span has the wrong type or value") from None


def no_room(cause: object) -> SourceError:
    return SourceError(
        f"cannot write a temporary file ({cause}); set TMPDIR to a place with room for the input"
    )

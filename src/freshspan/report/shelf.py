"""Values in a temporary file, each under a number."""

import pickle
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from freshspan.sources.errors import no_room


@contextmanager
def open_shelf() -> Iterator["Shelf"]:
    """The file has no name, so no prompt is left behind, however the process ends."""
    with tempfile.TemporaryFile(buffering=0) as file:
        yield Shelf(file)


class Shelf:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        #: Where each value begins, by its number, and where the last one ends.
        self._offsets = array("q", [0])

    def put(self, value: object) -> int:
        """Returns the number by which `get` gives it back."""
        rest = memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        start = self._file.seek(self._offsets[-1])
        self._offsets.append(start + len(rest))
        try:
            while rest:
                written = self._file.write(rest)
                rest = rest[written:]
        except OSError as error:
            raise no_room(error.strerror) from None
        return len(self._offsets) - 2

    def get(self, number: int) -> Any:
        start = self._file.seek(self._offsets[number])
        return pickle.loads(self._file.read(self._offsets[number + 1] - start))

"""Write files atomically, and print users' text as text."""

import gzip
import io
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import click

from freshspan.prompts.wording import UNSAFE

STANDARD_OUTPUT = "-"

# A lone surrogate cannot be encoded.
_UNSAFE = f"{UNSAFE}\r\ud800-\udfff"
_UNSAFE_IN_TEXT, _UNSAFE_IN_LINE = re.compile(f"[{_UNSAFE}]"), re.compile(f"[\t\n{_UNSAFE}]")


def safe(text: object, *, one_line: bool = False) -> str:
    """The text with whatever a terminal would act on written as an escape, such as `\\x1b`.

    Line breaks and tabs stay unless `one_line`, which suits names and ids. To rich, give the result
    as a `Text`, or it reads brackets as markup.
    """
    pattern = _UNSAFE_IN_LINE if one_line else _UNSAFE_IN_TEXT
    return pattern.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def echo(text: object = "", *, err: bool = False, **style: Any) -> None:
    """Print `safe(text)`, styled as by `click.style`. What the stream's encoding lacks is escaped too."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    plain = safe(text).encode(encoding, "backslashreplace").decode(encoding)
    echo_styled(click.style(plain, **style) if style else plain, err=err)


def echo_styled(text: str, *, err: bool = False) -> None:
    """Print text whose escapes are freshspan's own. They are left out in a pipe, and under `NO_COLOR`."""
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def name_of(output: str) -> str:
    return "standard output" if output == STANDARD_OUTPUT else safe(output, one_line=True)


@contextmanager
def open_output(path: str | os.PathLike[str], inputs: Iterable[str] = ()) -> Iterator[IO[str]]:
    """A UTF-8 stream whose text replaces `path` only if the block ends without an exception.

    `-` is standard output, and a name that ends in `.gz` is gzipped. A path that is one of `inputs`
    under any name is refused.
    """
    path = os.fspath(path)
    _refuse_inputs(path, inputs)
    try:
        with ExitStack() as stack:
            file: Any = (
                sys.stdout.buffer if path == STANDARD_OUTPUT else stack.enter_context(_replacing(path))
            )
            if path.lower().endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            # In JSON, the backslash escape of a lone surrogate is the right one.
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="\n")
            stack.callback(text.detach)
            yield text
    except BrokenPipeError:
        raise  # The reader has seen enough, and click ends quietly.
    except OSError as error:
        raise click.ClickException(safe(f"cannot write {name_of(path)}: {error.strerror or error}")) from None


def _refuse_inputs(path: str, inputs: Iterable[str]) -> None:
    output = _status(path, sys.stdout)
    if output is None or not stat.S_ISREG(output.st_mode):
        return
    for each in inputs:
        if (found := _status(each, sys.stdin)) and os.path.samestat(found, output):
            raise click.UsageError(safe(f"the output {path} is also an input; name another file"))


def _status(path: str, standard: IO[str]) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        return os.stat(standard.fileno() if path == STANDARD_OUTPUT else path)
    return None


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    existing = _status(path, sys.stdout)
    if path.endswith(os.sep) or (existing and not stat.S_ISREG(existing.st_mode)):
        # A device or a pipe must not be replaced, and for a directory this fails as it should.
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".freshspan-{secrets.token_hex(8)}.tmp")
    # Prompts are private: the new file is at no moment more readable than the one it replaces.
    mode = stat.S_IMODE(existing.st_mode) if existing else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if existing:
            os.chmod(temporary, mode)
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)

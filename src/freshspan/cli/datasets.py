"""Write restored calls as chat messages or as ATIF trajectories."""

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import click

from freshspan.cli.output import STANDARD_OUTPUT, name_of, open_output, safe
from freshspan.prompts.chat import chat_line, has_reply
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.tree import Tree
from freshspan.prompts.model import Media
from freshspan.prompts.values import dumps
from freshspan.prompts.wording import counted
from freshspan.prompts.writing.atif import EXTENSIONS, atif_document
from freshspan.prompts.writing.folding import fold


class Target(NamedTuple):
    path: str
    inputs: Sequence[str]
    #: None for a directory.
    stream: IO[str] | None


@contextmanager
def opened(output: str, inputs: Sequence[str], *, takes_directory: bool) -> Iterator[Target]:
    if takes_directory and (output.endswith(("/", os.sep)) or os.path.isdir(output)):
        yield Target(output, inputs, None)
    else:
        with open_output(output, inputs) as stream:
            yield Target(output, inputs, stream)


def write_messages(calls: Iterable[Call], target: Target, reply_apart: bool) -> str:
    """Returns what to tell the user."""
    written = unanswered = 0
    for call in calls:
        print(chat_line(call, call.caller, reply_apart=reply_apart), file=target.stream)
        written += 1
        unanswered += not has_reply(call)
    note = f" {unanswered:,} of them recorded no reply." if unanswered else ""
    return f"Wrote {counted(written, 'call')} to {name_of(target.path)}.{note}"


def write_atif(calls: Iterable[Call], tree: Tree, target: Target) -> str:
    """Returns what to tell the user."""
    trajectories = fold(calls, tree)
    one_a_line = len(trajectories) > 1 or ".jsonl" in Path(target.path).suffixes
    for trajectory in trajectories:
        document = atif_document(trajectory, lambda media: _save(media, target))
        if target.stream:
            print(dumps(document, indent=None if one_a_line else 2), file=target.stream)
        else:
            with open_output(
                _directory(Path(target.path)) / f"{trajectory.id}.json", target.inputs
            ) as stream:
                print(dumps(document, indent=2), file=stream)
    count = "1 trajectory" if len(trajectories) == 1 else f"{len(trajectories):,} trajectories"
    summary = f"Wrote {count} to {name_of(target.path)}"
    if target.stream and len(trajectories) > 1:
        return f"{summary}, one a line. For a file each, name a directory: -o DIR/"
    return f"{summary}."


def _save(media: Media, target: Target) -> str | None:
    """ATIF holds no media itself, but the paths of files beside the trajectory."""
    if target.stream and (
        target.path == STANDARD_OUTPUT or Path(target.path).is_char_device() or Path(target.path).is_fifo()
    ):
        return None
    try:
        content = base64.b64decode(media.url.partition(";base64,")[2], validate=True)
    except ValueError:
        return None
    name = f"media/{hashlib.sha256(content).hexdigest()[:32]}.{EXTENSIONS[media.media_type]}"
    path = (Path(target.path).parent if target.stream else Path(target.path)) / name
    if content and not path.exists():
        _directory(path.parent)
        with open_output(path, target.inputs) as stream:
            stream.buffer.write(content)  # type: ignore[attr-defined]
    return name if content else None


def _directory(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(safe(f"cannot create {path}: {error.strerror}", one_line=True)) from None
    return path

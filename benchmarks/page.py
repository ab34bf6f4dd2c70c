"""Markdown tables, and the places in a page where they are kept up to date."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import click

from freshspan.cli.output import open_output, safe

#: Markdown, by the name that a page knows it by.
Sections = dict[str, str]

_PLACE = re.compile(r"(<!-- benchmark: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MARKUP = re.compile(r"[\\|`*_\[\]<>]")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> str:
    """The first `labels` columns are aligned left, and the figures right."""
    lines = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.ljust if index < labels else str.rjust for index in range(len(widths))]
    padded = [
        [pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)] for line in lines
    ]
    heading, *body = (f"| {' | '.join(cells)} |" for cells in padded)
    rules = ["-" * (width + 1) + ("-" if index < labels else ":") for index, width in enumerate(widths)]
    return "\n".join([heading, f"|{'|'.join(rules)}|", *body])


def text(name: str) -> str:
    """A user's file name, with nothing in it that Markdown or a terminal acts on."""
    return _MARKUP.sub(r"\\\g<0>", safe(name, one_line=True))


def size(count: float) -> str:
    value, unit = (count / 1e6, "MB") if count >= 1e6 else (count / 1e3, "kB")
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}×"  # noqa: RUF001


def progress(doing: str) -> None:
    click.echo(safe(doing), err=True)


def update(page: Path, sections: Mapping[str, str]) -> None:
    """Replace what stands between `<!-- benchmark: NAME -->` and `<!-- end -->`, for the names given."""

    def filled(place: re.Match[str]) -> str:
        return f"{place[1]}\n{sections[place[2]]}\n\n{place[3]}" if place[2] in sections else place[0]

    before = page.read_text(encoding="utf-8")
    if (after := _PLACE.sub(filled, before)) != before:
        with open_output(page) as stream:
            stream.write(after)
        progress(f"updated {page}")

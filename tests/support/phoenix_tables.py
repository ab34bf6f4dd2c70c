"""Phoenix's tables, filled without a Phoenix, and the commands that change them in place."""

import json
import re
import time
from datetime import datetime, timedelta, timezone
from itertools import count

from click.testing import CliRunner
from sqlalchemy import inspect, text

from benchmarks.phoenix_rows import ProjectWriter, engine_of
from freshspan.cli import main
from freshspan.database.schema import KNOWN_REVISIONS
from freshspan.engine.options import Options
from freshspan.report.bounding import Bounding
from freshspan.report.spool import open_spool
from freshspan.sources.fields import NO_ORIGIN
from freshspan.spans import Span
from support.chat import dialogue, llm_attributes

SECOND, HOUR, DAY = 10**9, 3600 * 10**9, 86_400 * 10**9

#: Only the tables and columns that are used. tests/servers has the real ones.
_TABLES = """
CREATE TABLE alembic_version (version_num VARCHAR);
CREATE TABLE projects (id {key}, name VARCHAR UNIQUE);
CREATE TABLE project_sessions (
    id {key}, session_id VARCHAR UNIQUE, project_id INT, start_time {time}, end_time {time}
);
CREATE TABLE traces (
    id {key}, trace_id VARCHAR UNIQUE, project_rowid INT, project_session_rowid INT,
    start_time {time}, end_time {time}
);
CREATE TABLE spans (
    id {key}, trace_rowid INT, span_id VARCHAR UNIQUE, parent_id VARCHAR, name VARCHAR, span_kind VARCHAR,
    start_time {time}, end_time {time}, attributes JSONB, events JSONB, status_message VARCHAR,
    cumulative_error_count INT,
    cumulative_llm_token_count_prompt INT, cumulative_llm_token_count_completion INT
)
"""
_ids = count(1)


class Tables:
    def __init__(self, url):
        self.url, self.engine = url, engine_of(url)
        self.is_sqlite = url.startswith("sqlite")

    def create(self):
        if self.is_sqlite:
            self.execute("PRAGMA journal_mode = WAL")
            tables = _TABLES.format(key="INTEGER PRIMARY KEY", time="TIMESTAMP")
        else:
            tables = _TABLES.format(key="SERIAL PRIMARY KEY", time="TIMESTAMPTZ")
        for statement in tables.split(";"):
            self.execute(statement)
        self.execute("INSERT INTO alembic_version VALUES (:revision)", revision=KNOWN_REVISIONS[-1])
        return self

    def execute(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            return list(map(tuple, result)) if result.returns_rows else None

    def add(self, spans, project="default"):
        with self.engine.begin() as connection:
            writer = ProjectWriter(connection, project)
            for span in spans:
                writer.add(span)

    def contents(self):
        """By span id, the attributes and events. They are JSON text, in which 1, 1.0 and true differ."""
        rows = self.execute("SELECT span_id, CAST(attributes AS TEXT), CAST(events AS TEXT) FROM spans")
        return {span_id: json.dumps(list(map(json.loads, row)), sort_keys=True) for span_id, *row in rows}

    def attributes(self, span):
        return json.loads(self.contents()[hex_of(span)])[0]

    def set_attributes(self, span, attributes):
        statement = "UPDATE spans SET attributes = :attributes WHERE span_id = :span_id"
        self.execute(statement, attributes=json.dumps(attributes), span_id=hex_of(span))

    def bounded(self, spans):
        """One letter a span: b if its row is bounded, and a dot if not."""
        contents = self.contents()
        return "".join("b" if '"layout": "' in contents[hex_of(span)] else "." for span in spans)

    def all_but_contents(self):
        """Every row of every table, without the two columns that may change."""
        rows = {}
        with self.engine.connect() as connection:
            for name in inspect(connection).get_table_names():
                skipped = {"attributes", "events"} if name == "spans" else set()
                found = connection.execute(text(f'SELECT * FROM "{name}"')).mappings()
                rows[name] = sorted(repr([row[key] for key in row if key not in skipped]) for row in found)
        return rows

    def run(self, command, *arguments, status=0):
        """Returns what the command printed."""
        return run(command, "--in-place", self.url, *arguments, status=status)


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def figures(output):
    """The numbers in a command's summary, whether or not it was a dry run."""
    return [re.findall(r"[0-9][0-9,.]*", line) for line in output.splitlines()[:-1]]


def hex_of(span):
    return f"{span.span_id:016x}"


def start_of(span):
    """As `--since` takes it, and not in UTC."""
    return datetime.fromtimestamp(span.start_time // SECOND, timezone(timedelta(hours=-7))).isoformat()


def span_at(start, attributes, *, parent=None, events=(), seconds=1):
    trace_id, parent_id = (parent.trace_id, parent.span_id) if parent else (next(_ids), 0)
    end = start + seconds * SECOND
    return Span("span", trace_id, next(_ids), parent_id, start, end, attributes, events, NO_ORIGIN)


def ago(nanoseconds):
    return (time.time_ns() - nanoseconds) // SECOND * SECOND


def chat(session, age=DAY, calls=4, *, topic=None, parent=None, tools=(), user_id=None, extra=None):
    """A call every ten seconds, of which the first began `age` ago."""
    began, topic = ago(age), topic or session
    return [
        span_at(
            began + turn * 10 * SECOND,
            llm_attributes(dialogue(turn, topic, 900), tools, session, user_id) | (extra or {}),
            parent=parent,
        )
        for turn in range(1, calls + 1)
    ]


def as_sent_bounded(spans, **options):
    with open_spool() as spool:
        bounding = Bounding(spool, spans)
        bounding.run(Options(**{"window": "delta", **options}), lambda done: None)
        return list(bounding)

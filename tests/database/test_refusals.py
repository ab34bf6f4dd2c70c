"""Each gets a plain message, and leaves nothing half done."""

import os
import secrets
import sqlite3
import sys
import tempfile
from contextlib import closing

import pytest
from sqlalchemy import text

from freshspan.database import connecting, job
from freshspan.database.address import parse_address
from support import servers
from support.phoenix_tables import Tables, as_sent_bounded, chat, hex_of, run

COMMANDS = pytest.mark.parametrize("command", ["bound", "restore"])
on_postgres = pytest.mark.servers


def filled(tables):
    """With work for both commands."""
    tables.add(chat("a") + as_sent_bounded(chat("b")))
    return tables.contents()


@COMMANDS
@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("phoenix.db", "must be sqlite:///"),
        ("sqlite://phoenix.db", "must be sqlite:///"),
        ("mysql://ann:hunter2@127.0.0.1/phoenix", "must be sqlite:///"),
        ("postgresql://ann:hunter2/phoenix", "must be sqlite:///"),
        ("postgresql://ann:hunter2@{closed}", "must be sqlite:///"),
        ("postgresql://ann:x@hunter2@{closed}/phoenix", "write it as %40"),
        ("postgresql://ann:x@hunter2/y@{closed}/phoenix", "write it as %40"),
        ("postgresql://{closed}/phoenix?password=x@hunter2/y", "write it as %40"),
        ("postgresql://ann:hunter2@{closed}/phoenix", "ann@{closed}/phoenix: connection failed"),
        ("postgresql+asyncpg://{closed}/phoenix?user=ann&password=hunter2&ssl=require", "refused"),
        ("postgresql://ann:hunter2@{closed}/phoenix?colour=red", 'invalid connection option "colour"'),
    ],
)
def test_a_wrong_address_is_named_without_its_password(command, address, message):
    (closed,) = servers.free_addresses(1)
    output = run(command, "--in-place", address.format(closed=closed), status=1)
    assert message.format(closed=closed) in output
    assert "hunter2" not in output and len(output.splitlines()) == 1


@COMMANDS
def test_an_address_in_the_wrong_place_is_not_quoted(command):
    address = "postgresql://ann:hunter2@127.0.0.1:1/phoenix"
    for arguments in ([address, "-o", "-"], ["--in-place", "--dry-run", address]):
        output = run(command, *arguments, status=2)
        assert "--in-place" in output and "hunter2" not in output


@COMMANDS
def test_the_help_leads_to_the_options(command):
    assert f"freshspan {command} --in-place --help" in " ".join(run(command, "--help").split()).replace(
        "- ", "-"
    )
    assert "--dry-run" in run(command, "--in-place", "--help")


@pytest.mark.parametrize("module", ["sqlalchemy", "psycopg"])
def test_a_missing_driver(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    output = run("bound", "--in-place", "postgresql://127.0.0.1:1/phoenix", status=1)
    advice = "pip install 'freshspan[database]', or '.[database]' in a clone"
    assert output == f"Error: --in-place needs {module}: {advice}\n"


def test_a_file_that_is_absent_or_no_database(tmp_path):
    path = tmp_path / "phoenix.db"
    assert "No such file" in run("bound", "--in-place", f"sqlite:///{path}", status=1)
    assert os.listdir(tmp_path) == []
    path.write_text("notes\n" * 100)
    assert "not an SQLite database" in run("bound", "--in-place", f"sqlite:///{path}", status=1)
    path.write_text("")
    assert "does not have Phoenix's tables" in run("bound", "--in-place", f"sqlite:///{path}", status=1)


@pytest.mark.parametrize("form", ["sqlite:///{}", "sqlite+aiosqlite:///{}", "sqlite:///file:{}?cache=shared"])
def test_the_forms_of_an_sqlite_address(form, sqlite, tmp_path, monkeypatch):
    filled(sqlite)
    (tmp_path / "phoenix.db").rename(tmp_path / "my #1.db")
    monkeypatch.chdir(tmp_path)
    assert f"sqlite3 '{tmp_path}/my #1.db' VACUUM" in run("bound", f"--in-place={form.format('my #1.db')}")


@COMMANDS
def test_an_unknown_schema(tables, command):
    before = filled(tables)
    tables.execute("UPDATE alembic_version SET version_num = 'f00d'")
    assert "its schema is unknown (migration f00d)" in tables.run(command, status=1)
    assert tables.contents() == before


@COMMANDS
def test_an_unknown_project(sqlite, command):
    filled(sqlite)
    assert "no project named 'suport'; it has default" in sqlite.run(command, "--project", "suport", status=1)


def test_options_that_could_lose_data(sqlite, monkeypatch):
    before = filled(sqlite)
    assert "drops messages for good" in sqlite.run("bound", "--window", "lossy", status=2)
    assert "across sessions" in sqlite.run(
        "bound", "--window", "delta", "--share-within", "service", status=2
    )
    monkeypatch.setenv("FRESHSPAN_WINDOW", "lossy")
    assert "drops messages for good" in sqlite.run("bound", status=2)
    assert sqlite.contents() == before


@COMMANDS
def test_sqlite_that_is_open_elsewhere_allows_only_a_dry_run(sqlite, command, tmp_path):
    before = filled(sqlite)
    with closing(sqlite3.connect(tmp_path / "phoenix.db")) as idle:
        idle.execute("SELECT count(*) FROM spans").fetchall()
        assert "another process has it open; stop Phoenix" in sqlite.run(command, status=1)
        assert "4 spans in 1 conversation" in sqlite.run(command, "--dry-run")
    assert sqlite.contents() == before


def test_a_dry_run_leaves_the_files_of_sqlite_alone(sqlite, tmp_path):
    filled(sqlite)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    sqlite.run("bound", "--dry-run")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "message"),
    [(0o444, 0o777, "for writing: Permission denied"), (0o666, 0o555, "no right to write to its folder")],
)
def test_no_right_to_write_to_sqlite(file_mode, folder_mode, message):
    with tempfile.TemporaryDirectory() as folder:
        tables = Tables(f"sqlite:///{folder}/phoenix.db").create()
        before = filled(tables)
        # This also imports all that is needed, which the other user might have no right to.
        tables.run("bound", "--dry-run")
        os.chmod(f"{folder}/phoenix.db", file_mode)
        os.chmod(folder, folder_mode)
        user = os.geteuid()
        os.seteuid(user or 65534)
        try:
            assert message in tables.run("bound", status=1)
        finally:
            os.seteuid(user)
            os.chmod(folder, 0o700)
        assert tables.contents() == before


def test_a_full_database_keeps_whole_conversations_and_a_second_run_finishes(tables, monkeypatch):
    conversations = [chat(name, calls=12) for name in "abc"]
    tables.add([span for spans in conversations for span in spans])
    original = tables.contents()
    tables.run("bound", "--window", "delta")
    commit, commits = job.commit, []

    def commit_with_room_for_one(connection, changes):
        if commits:
            with connection.begin():
                fill_up(connection, last_rowid=max(changes.updated))
        commits.append(changes)
        return commit(connection, changes)

    def fill_up(connection, last_rowid):
        if tables.is_sqlite:
            pages = connection.exec_driver_sql("PRAGMA page_count").scalar()
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages + 10}")
        else:
            connection.exec_driver_sql(FULL_DISK.format(last_rowid))

    if tables.is_sqlite:
        tables.execute("VACUUM")
    with monkeypatch.context() as patch:
        patch.setattr(job, "commit", commit_with_room_for_one)
        output = tables.run("restore", status=1)
    assert "Restored 12 spans in 1 conversation" in output and "its disk is full" in output
    assert "It stopped early" in output and "q1...." not in output
    assert sorted(map(tables.bounded, conversations)) == ["." * 12, "b" * 12, "b" * 12]
    if not tables.is_sqlite:
        tables.execute("DROP TRIGGER full_disk ON spans")
    tables.run("restore")
    assert tables.contents() == original


#: Postgres's own error for a full disk, at a conversation's last row.
FULL_DISK = """
CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN RAISE disk_full USING DETAIL = NEW.attributes::text; END';
CREATE TRIGGER full_disk BEFORE UPDATE ON spans FOR EACH ROW WHEN (NEW.id = {}) EXECUTE FUNCTION fail()
"""


@on_postgres
@COMMANDS
def test_a_role_that_may_only_read(postgres, command):
    before, role = filled(postgres), f"reader_{secrets.token_hex(4)}"
    postgres.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    url = postgres.url.replace("postgres@", f"{role}:hunter2@")
    output = run(command, "--in-place", url, status=1)
    assert "this role needs the rights" in output and "hunter2" not in output
    assert "4 spans in 1 conversation" in run(command, "--in-place", url, "--dry-run")
    assert postgres.contents() == before


@on_postgres
def test_a_locked_table(postgres, monkeypatch):
    filled(postgres)
    monkeypatch.setattr(connecting, "_PATIENCE_SECONDS", 2)
    with postgres.engine.begin() as other:
        other.execute(text("LOCK TABLE spans"))
        assert "another process has locked" in postgres.run("bound", status=1)


def test_only_one_command_runs_at_a_time(tables, monkeypatch):
    filled(tables)
    monkeypatch.setattr(connecting, "_PATIENCE_SECONDS", 2)
    with connecting.connected(parse_address(tables.url), writes=True):
        assert "another process" in tables.run("restore", status=1)


@on_postgres
def test_tables_in_a_schema_of_their_own(postgres, monkeypatch):
    filled(postgres)
    postgres.execute("ALTER SCHEMA public RENAME TO tracing")
    assert "set PHOENIX_SQL_DATABASE_SCHEMA" in postgres.run("bound", status=1)
    monkeypatch.setenv("PHOENIX_SQL_DATABASE_SCHEMA", "tracing")
    assert "'VACUUM FULL tracing.spans'" in postgres.run("bound")


@on_postgres
@COMMANDS
@pytest.mark.parametrize(
    ("statement", "commits"),
    [
        ("DELETE FROM spans WHERE span_id = :id", True),
        ("UPDATE spans SET attributes = attributes || '{\"masked\": true}' WHERE span_id = :id", True),
        ("UPDATE spans SET cumulative_error_count = 1 WHERE span_id = :id", False),
    ],
    ids=["deleted", "changed", "locked"],
)
def test_a_conversation_that_another_process_touches_is_left_alone(
    postgres, monkeypatch, command, statement, commits
):
    spans, commit = chat("a"), job.commit
    postgres.add(spans if command == "bound" else as_sent_bounded(spans))
    before = postgres.bounded(spans[1:])
    with postgres.engine.connect() as other:

        def touch_and_then_commit(connection, changes):
            other.execute(text(statement), {"id": hex_of(spans[0])})
            if commits:
                other.commit()
            return commit(connection, changes)

        monkeypatch.setattr(job, "commit", touch_and_then_commit)
        assert "Skipped 1 conversation (4 spans): changed or locked" in postgres.run(command)
    assert postgres.bounded(spans[1:]) == before

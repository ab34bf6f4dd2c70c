"""A table of a long conversation is right without all its calls being fetched, and shows what is lost."""

import json

import pytest

from support.backends import RealPhoenix
from support.chat import dialogue, llm_attributes, system
from support.reading import reader
from support.servers import setting
from support.twins import Twins

pytestmark = pytest.mark.servers

ROWS = """spans(first: 3, sort: {col: startTime, dir: desc}) { edges { node {
  metadata input { value: truncatedValue mimeType } output { value: truncatedValue }
} } }"""


def play(rig):
    for turn in range(1, 31):
        history = [system("Be brief."), *dialogue(turn, padding=80)[1:]]
        rig.emit(llm_attributes(history, session="s") | {"metadata": json.dumps({"turn": turn})})


@pytest.fixture
def proxy_url():
    with reader(setting("TEST_PHOENIX_URL")) as url:
        yield url


def test_rows_equal_their_twins_without_a_full_restore(proxy_url, monkeypatch):
    twins = Twins(RealPhoenix, proxy_url, play, resend=False)
    monkeypatch.delattr("freshspan.restoring.Archive.restore")
    rows = twins.assert_same(lambda backend: backend.ask(ROWS))
    assert "Be brief." in rows["spans"]["edges"][0]["node"]["input"]["value"]


def test_a_lost_call_shows_in_the_rows(proxy_url):
    twins = Twins(
        RealPhoenix, proxy_url, play, lambda span: span.attributes["freshspan.call"] == 9, resend=False
    )
    rows = [edge["node"] for edge in twins.bounded.ask(ROWS)["spans"]["edges"]]
    assert [json.loads(row["metadata"])["freshspan_missing"] > 0 for row in rows] == [True] * 3

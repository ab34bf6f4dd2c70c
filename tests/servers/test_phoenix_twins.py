"""Every capture and run goes to one Phoenix whole, and to another through the proxy. Both must answer alike.

To keep this to a few minutes, each file gives its first traces, a few texts are searched for, and the oldest
Phoenix gets a third of the files. With TEST_TWINS_IN_FULL=1 it is all of them.
"""

from contextlib import ExitStack
from pathlib import Path

import pytest
import requests

from freshspan.proxy.reading.phoenix.advice import NEWEST_VERSION, OLDEST_VERSION
from support import servers, twin_traffic
from support.proxy import running_proxy
from support.twin_answers import answers, compare
from support.twin_searches import phrases, search_differences, search_results

pytestmark = pytest.mark.servers

PROJECT = "twins"
#: All that may differ, as docs/phoenix.md lists it. Only the first two can show in these spans.
KNOWN_DIFFERENCES = (
    "A search finds a text where it first appears",
    "Other filters see the stored span",
    "A search for a common text has limits",
    "Shared instructions and tools are found only on their holders",
    "A very large first call has child spans",
    "Whatever runs inside Phoenix sees the stored span",
    "Some requests are not restored",
    "A reply must fit in the proxy's memory",
    "The limit of an exploded dataframe counts spans",
    "Adding annotated spans in bulk makes two dataset versions",
)
#: The program, whether it runs on Postgres, and its version.
SETUPS = {
    "SQLite": ("TEST_PHOENIX_PYTHON", False, NEWEST_VERSION),
    "Postgres": ("TEST_PHOENIX_PYTHON", True, NEWEST_VERSION),
    "oldest": ("TEST_OLD_PHOENIX_PYTHON", False, OLDEST_VERSION),
}
FULL = twin_traffic.IS_IN_FULL
TEXTS = 1000 if FULL else 3
PAGES = 8 if FULL else 2
#: In full, one dataframe holds 80 MB of text.
MEMORY = ("--max-memory-bytes", 4 * 2**30) if FULL else ()


class Pair:
    """Two Phoenixes of one kind, and what the one with the whole spans answers."""

    def __init__(self, stack, setup):
        program, is_on_postgres, self.version = SETUPS[setup]
        self.whole, self.bounded = (
            stack.enter_context(
                servers.phoenix(database=servers.new_database() if is_on_postgres else None, program=program)
            )
            for _ in range(2)
        )
        files = twin_traffic.capture_files() + twin_traffic.run_files()
        if setup == "oldest" and not FULL:
            files = files[::3]
        self.conversations = [*twin_traffic.recorded(PROJECT, files).values(), twin_traffic.awkward(PROJECT)]
        self.spans = [span for conversation in self.conversations for span in conversation]
        self.store(self.whole.url, self.whole.url)
        self.options = {"pages": PAGES, "every_query": FULL or setup == "SQLite"}
        self.answers = answers(self.whole.url, PROJECT, **self.options)
        self.texts = self._texts()
        self.search_results = search_results(self.whole.url, PROJECT, self.texts)

    def store(self, sent_to, stored_at):
        twin_traffic.send(sent_to, self.spans)
        twin_traffic.wait_until_stored(stored_at, PROJECT, len(self.spans))

    def _texts(self):
        """Of the last question, answer and tool result of each conversation, those that most of them have."""
        counts = {}
        for conversation in self.conversations:
            last = {}
            for span in conversation:
                last |= phrases(self.answers["REST spans"][f"{span.context.span_id:016x}"])
            for texts in last.values():
                counts[texts[-1]] = counts.get(texts[-1], 0) + 1
        return sorted(counts, key=lambda text: (-counts[text], text))[:TEXTS]


@pytest.fixture(scope="module")
def pair(request):
    with ExitStack() as stack:
        yield Pair(stack, request.param)


@pytest.mark.parametrize(
    ("pair", "window"),
    [
        ("SQLite", "turn"),
        ("SQLite", "delta"),
        ("Postgres", "turn"),
        ("Postgres", "delta"),
        ("oldest", "delta"),
    ],
    indirect=["pair"],
    scope="module",
)
def test_phoenix_answers_like_its_twin(pair, window):
    reply = requests.delete(f"{pair.bounded.url}/v1/projects/{PROJECT}")
    assert reply.headers["x-phoenix-server-version"].startswith("{}.{}.".format(*pair.version))
    with running_proxy(pair.bounded.url, "--window", window, *MEMORY) as proxy:
        pair.store(proxy.url, pair.bounded.url)
        differences = compare(pair.answers, answers(proxy.url, PROJECT, **pair.options))
        found = search_results(proxy.url, PROJECT, pair.texts)
        differences += search_differences(pair.search_results, found, pair.conversations)
        assert not differences, "\n".join([f"{len(differences)} differences:", *differences[:30]])
        assert proxy.metric("proxy_restored_spans_total") > len(pair.spans)
        assert "not restored" not in proxy.output
        assert "rewritten" not in proxy.output
        assert "the proxy supports" not in proxy.output
    assert all(any(found[key] for key in found if key[0] == view) for view in ("Spans", "Traces", "Sessions"))


def test_the_docs_list_the_same_differences():
    page = (Path(__file__).parents[2] / "docs/phoenix.md").read_text(encoding="utf-8")
    section = page.partition("## What differs")[2].partition("\n## ")[0]
    listed = [line.split("**")[1].rstrip(".") for line in section.splitlines() if line.startswith("- **")]
    assert tuple(listed) == KNOWN_DIFFERENCES

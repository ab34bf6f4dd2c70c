"""A class's name has one meaning in the whole package."""

import re
from collections import Counter
from pathlib import Path

import freshspan


def test_no_two_classes_have_the_same_name():
    sources = [path.read_text(encoding="utf-8") for path in Path(freshspan.__file__).parent.rglob("*.py")]
    names = Counter(
        name for source in sources for name in re.findall(r"^class _?(\w+)", source, re.MULTILINE)
    )
    assert "Ledger" in names
    assert [name for name, count in names.items() if count > 1] == []

"""What the benchmark measures on. Each part is a module with `run(data: Data) -> page.Sections`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import generated, workloads
from benchmarks.runs import Run
from benchmarks.workloads import Workload


class Data(NamedTuple):
    conversations: list[Workload]
    #: Empty unless the user has named some.
    runs: list[Run]


def read(paths: Sequence[Path]) -> Data:
    """A folder stands for the files below it. Traces have `.otlp.` in their names."""
    files = [file for path in paths for file in (sorted(path.rglob("*.jsonl*")) if path.is_dir() else [path])]
    conversations = [workloads.read(file) for file in files if ".otlp." not in file.name]
    runs = [Run(file.name.split(".otlp.")[0], file) for file in files if ".otlp." in file.name]
    return Data(conversations or generated.workloads(), runs)

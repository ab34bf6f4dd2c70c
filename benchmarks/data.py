"""What the benchmark measures on. Each part is a module with `run(data: Data) -> page.Sections`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import generated, workloads
from benchmarks.runs import Run
from benchmarks.workloads import Workload

#: A file with this many conversations is a fleet: the sessions of one service.
_FLEET_SIZE = 100


class Data(NamedTuple):
    conversations: list[Workload]
    #: Empty unless the user has named some.
    runs: list[Run]
    fleets: Sequence[Workload] = ()


def read(paths: Sequence[Path]) -> Data:
    """A folder stands for the files below it. Traces have `.otlp.` in their names."""
    files = [file for path in paths for file in (sorted(path.rglob("*.jsonl*")) if path.is_dir() else [path])]
    conversations = [workloads.read(file) for file in files if ".otlp." not in file.name]
    runs = [Run(file.name.split(".otlp.")[0], file) for file in files if ".otlp." in file.name]
    fleets = [each for each in conversations if len(each.conversations) >= _FLEET_SIZE]
    conversations = [each for each in conversations if len(each.conversations) < _FLEET_SIZE]
    return Data(conversations or generated.workloads(), runs, fleets)

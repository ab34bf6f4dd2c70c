"""What the figures were measured on."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_PACKAGES = ("freshspan", "opentelemetry-sdk", "protobuf", "nemo-relay")


def describe() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    software = [f"{platform.python_implementation()} {platform.python_version()}"]
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            software.append(f"{name} {version(name)}")
    hardware = f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
    return f"Measured on {hardware}, with {', '.join(software)}."


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.machine()

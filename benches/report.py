"""Markdown tables, and the machine that they were measured on."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def format_target(target: str, is_reached: bool) -> str:
    """Return the cell of a Target column, with a mark if the measurement does not reach `target`."""
    return target if is_reached else f"{target} (**not reached**)"


def describe_hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}, {memory:.0f} GB, Linux"

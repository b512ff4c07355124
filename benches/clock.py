"""The functions' wall clock, which the benchmark can advance instead of waiting."""

import math
import struct
import time

from processes import BENCHES_DIRECTORY, Processes


class Clock:
    """The real time plus an offset. Only a process with `env` sees the offset."""

    def __init__(self, processes: Processes, is_adjustable: bool) -> None:
        self.offset_seconds = 0
        self.offset_file = processes.directory / "clock-offset"
        self.env: dict[str, str] = {}
        if is_adjustable:
            library = processes.directory / "clock.so"
            processes.run_command("cc", "-shared", "-fPIC", "-o", library, BENCHES_DIRECTORY / "clock.c")
            self.offset_file.write_bytes(struct.pack("q", 0))
            self.env = {"LD_PRELOAD": str(library), "BENCH_CLOCK_FILE": str(self.offset_file)}

    def get_time(self) -> float:
        return time.time() + self.offset_seconds

    def advance_to(self, timestamp: float) -> None:
        """Does nothing if `timestamp` has passed. No function may be running."""
        self.offset_seconds += max(0, math.ceil(timestamp - self.get_time()))
        # Not truncated, because the functions have mapped it.
        with self.offset_file.open("r+b") as file:
            file.write(struct.pack("q", self.offset_seconds))

"""Start, watch and stop the processes under test. Linux only: it reads /proc."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

HOST = "127.0.0.1"
BENCHES_DIRECTORY = Path(__file__).resolve().parent
TOOLS = BENCHES_DIRECTORY.parent / ".tools"
TIMEOUT_SECONDS = 600
PR_SET_CHILD_SUBREAPER = 36
DIRECT_URL_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find_free_port() -> int:
    with socket.socket() as sock:
        sock.bind((HOST, 0))
        return int(sock.getsockname()[1])


def fetch_bytes(url: str, body: object = None, token: str = "") -> bytes:
    """GET, or POST if there is a body, which is sent as JSON."""
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    data = None if body is None else json.dumps(body).encode()
    with DIRECT_URL_OPENER.open(urllib.request.Request(url, data, headers), timeout=TIMEOUT_SECONDS) as response:
        return bytes(response.read())


def fetch_json(url: str, body: object = None, token: str = "") -> Any:
    return json.loads(fetch_bytes(url, body, token))


def _read_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state onwards."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def list_descendants() -> list[int]:
    """Return the ids of all descendant processes."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            children.setdefault(int(_read_stat(pid)[1]), []).append(pid)
    found = list(children.get(os.getpid(), []))
    for pid in found:
        found.extend(children.get(pid, []))
    return found


def read_memory_mb(pids: list[int], file: str, field: str) -> float:
    """Return the sum of `field` in /proc/PID/`file` over `pids`."""
    kb = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
            kb += sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
    return kb / 1024


def measure_memory_mb() -> float:
    """The proportional set size of all descendants, which counts a shared page once."""
    return read_memory_mb(list_descendants(), "smaps_rollup", "Pss")


def measure_peak_memory_mb() -> float:
    """The proportional set size, plus the memory that each descendant has freed since its peak (VmHWM - VmRSS)."""
    pids = list_descendants()
    return measure_memory_mb() + read_memory_mb(pids, "status", "VmHWM") - read_memory_mb(pids, "status", "VmRSS")


def read_cpu_seconds() -> float:
    """User and system time of all descendants, and of the children that they have reaped."""
    ticks = 0
    for pid in list_descendants():
        with contextlib.suppress(OSError):
            ticks += sum(map(int, _read_stat(pid)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def read_machine_cpu_seconds() -> float:
    """Busy time of the whole machine, stolen time included."""
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
    # Columns 3 and 4 are idle and iowait.
    return (sum(ticks) - ticks[3] - ticks[4]) / os.sysconf("SC_CLK_TCK")


class Processes:
    """The processes of one measurement, with their logs and data in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # Nothing is inherited but PATH: no proxy, no cloud account, no settings.
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
            "DO_NOT_TRACK": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.services: dict[str, subprocess.Popen[bytes]] = {}

    def start_service(self, name: str, *argv: object, env: dict[str, str] | None = None) -> None:
        """Start a background process. Its output goes to the log `name`."""
        with (self.directory / f"{name}.log").open("wb") as log:
            self.services[name] = subprocess.Popen(
                [str(arg) for arg in argv],
                cwd=self.directory,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def run_command(self, *argv: object, status: int = 0) -> float:
        """Run a command, check its exit `status`, and return the elapsed seconds. Output goes to the log `command`."""
        started_at = time.perf_counter()
        self.start_service("command", *argv)
        exit_status = self.services.pop("command").wait()
        elapsed = time.perf_counter() - started_at
        if exit_status != status:
            raise RuntimeError(f"{argv} exited with {exit_status}: {self.read_log('command')[-2000:]}")
        return elapsed

    def read_log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def wait_until(self, predicate: Callable[[], T | None], interval: float = 0.1) -> T:
        """Poll until `predicate` returns a truthy value, and return it. An OSError is retried."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        error: OSError | None = None
        while time.monotonic() < deadline:
            for name, process in self.services.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} exited with {process.returncode}")
            try:
                if result := predicate():
                    return result
            except OSError as caught:
                error = caught
            time.sleep(interval)
        raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s") from error

    def kill_descendants(self) -> None:
        """Kill all descendant processes, by id."""
        while remaining_pids := list_descendants():
            for pid in remaining_pids:
                with contextlib.suppress(ProcessLookupError, ChildProcessError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


@contextlib.contextmanager
def manage_processes() -> Iterator[Processes]:
    """Yield `Processes` in a new directory under .tools/, because /tmp may be in memory, where fsync is free."""
    # Orphans become our children, so `list_descendants` returns exactly what we started.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    TOOLS.mkdir(exist_ok=True)
    processes = Processes(Path(tempfile.mkdtemp(prefix="bench-", dir=TOOLS)))
    try:
        yield processes
    except BaseException:
        print(f"The logs are kept in {processes.directory}", file=sys.stderr)
        raise
    finally:
        processes.kill_descendants()
    shutil.rmtree(processes.directory)

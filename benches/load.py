"""Memory with large outputs, and a backfill's rate by its length. Every spyhop process is capped at 512 MB."""

import argparse
import json
import os
import subprocess
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from processes import Processes, manage_processes, read_memory_mb

MEMORY_CAP = ["prlimit", f"--data={512 << 20}"]
LARGE_OUTPUTS = """
tasks:
  fan:
    for_each: range(3000) | list
    shell: printf 'small=1\\nbig=%060000d\\n' 0 >> "$SPYHOP_OUTPUT"
  gate: {needs: fan, approval: go}
  sum: {needs: gate, env: {N: "{{ tasks.fan.outputs.small | length }}"}, shell: 'test $N = 3000'}
"""
UPSTREAM_WORKFLOW = "schedule: '* * * * *'\ntasks: {t: {switch: [{then: []}]}}"
DOWNSTREAM_WORKFLOW = "triggers: [{after: first}]\ntasks: {t: {switch: [{then: []}]}}"
FIRST_SLOT = datetime(2020, 1, 1)
SAMPLE_SECONDS = 10


class CappedSpyhop:
    def __init__(self, processes: Processes, binary: Path, workflows: dict[str, str]) -> None:
        self.processes = processes
        self.argv = [*MEMORY_CAP, str(binary)]
        (processes.directory / "workflows").mkdir()
        for name, source in workflows.items():
            (processes.directory / "workflows" / f"{name}.yaml").write_text(source)
        self.call_json("apply", "workflows")
        for name in workflows:
            self.call_json("workflow", "online", name)

    def call_json(self, *args: str) -> Any:
        self.processes.run_command(*self.argv, *args, "--json")
        log = self.processes.read_log("command")
        return json.JSONDecoder().raw_decode(log, log.index("{"))[0]

    def start_dev(self, *options: str) -> int:
        """Return the process id."""
        self.processes.start_service("dev", *self.argv, "dev", "workflows", "--port", "0", *options)
        return self.processes.services["dev"].pid

    def measure_peak_mb(self, *args: str) -> float:
        directory, env = self.processes.directory, self.processes.env
        process = subprocess.Popen([*self.argv, *args], cwd=directory, env=env, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"{args} ended with wait status {status}")
        return usage.ru_maxrss / 1024


def measure_large_outputs(binary: Path) -> None:
    with manage_processes() as processes:
        spyhop = CappedSpyhop(processes, binary, {"large": LARGE_OUTPUTS})
        pid, run = spyhop.start_dev(), spyhop.call_json("start", "large")["id"]
        processes.wait_until(lambda: "approval" in json.dumps(spyhop.call_json("why", run)), interval=2)
        before = read_memory_mb([pid], "status", "VmHWM")
        processes.run_command(*spyhop.argv, "approve", run, "--wait")
        after = read_memory_mb([pid], "status", "VmHWM")
        print(f"`dev` before and after a task reads one small output: {before:.0f} MB, {after:.0f} MB")
        for command in ["why RUN", "status RUN", "status RUN fan", "status RUN --json"]:
            print(f"`{command}`: {spyhop.measure_peak_mb(*command.replace('RUN', run).split()):.0f} MB", flush=True)


def measure_backfill(binary: Path, run_count: int, has_downstream: bool) -> None:
    workflows = {"first": UPSTREAM_WORKFLOW} | ({"follower": DOWNSTREAM_WORKFLOW} if has_downstream else {})
    last_slot = FIRST_SLOT + timedelta(minutes=run_count // len(workflows) - 1)
    with manage_processes() as processes:
        spyhop = CappedSpyhop(processes, binary, workflows)
        bounds = ["--from", f"{FIRST_SLOT:%F %R}", "--to", f"{last_slot:%F %R}"]
        spyhop.call_json("backfill", "start", "first", "--downstream", *bounds)
        spyhop.start_dev()

        def count_successes() -> int:
            return int(spyhop.call_json("backfill", "status", "first@latest")["succeeded"])

        initial_count, started_at = processes.wait_until(count_successes, interval=1), time.monotonic()
        time.sleep(SAMPLE_SECONDS)
        milliseconds = 1000 / (count_successes() - initial_count) * (time.monotonic() - started_at)
        print(f"A backfill of {run_count:,} runs of {', '.join(workflows)}: {milliseconds:.1f} ms a run", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spyhop", type=Path, required=True, help="the binary to measure")
    binary = parser.parse_args().spyhop.resolve()
    for has_downstream in [False, True]:
        for run_count in [10_000, 1_000_000]:
            measure_backfill(binary, run_count, has_downstream)
    measure_large_outputs(binary)


if __name__ == "__main__":
    main()

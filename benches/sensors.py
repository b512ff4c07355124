"""Memory, CPU and other tasks' punctuality while 2,000 sensors wait on an embedded host with one worker."""

import argparse
import json
import statistics
import time
from datetime import datetime
from pathlib import Path

from load import CappedSpyhop
from processes import manage_processes, measure_memory_mb, read_cpu_seconds

SENSOR_COUNT = 2_000
SAMPLE_SECONDS = 30
OTHER_WORKFLOW = "tasks: {t: {shell: 'true'}}"
OTHER_RUN_COUNT = 15


def measure_sensors(binary: Path, run_count: int, poll: str) -> None:
    sensor = f"{{for_each: range({SENSOR_COUNT // run_count}) | list, shell: exit 75, poll: {poll}}}"
    workflows = {"sensors": f"tasks: {{wait: {sensor}}}", "other": OTHER_WORKFLOW}
    with manage_processes() as processes:
        spyhop = CappedSpyhop(processes, binary, workflows)
        run_ids = [spyhop.call_json("start", "sensors")["id"] for _ in range(run_count)]
        spyhop.start_dev("--concurrency", "1")

        def has_polled_last_sensor() -> bool:
            last_sensor = f"wait[{SENSOR_COUNT // run_count - 1}]"
            is_expanded = spyhop.call_json("status", run_ids[-1])["tasks"]["wait"]["state"] != "pending"
            return is_expanded and "It has made" in spyhop.call_json("why", run_ids[-1], last_sensor)["summary"]

        processes.wait_until(has_polled_last_sensor, interval=5)
        time.sleep(5)
        cpu_before = read_cpu_seconds()
        time.sleep(SAMPLE_SECONDS)
        cpu_percent = 100 * (read_cpu_seconds() - cpu_before) / SAMPLE_SECONDS
        memory_mb = measure_memory_mb()
        for _ in range(OTHER_RUN_COUNT):
            spyhop.call_json("start", "other")
            time.sleep(SAMPLE_SECONDS / OTHER_RUN_COUNT)
        processes.run_command(*spyhop.argv, "runs", "other", "--state", "succeeded", "--json")
        runs = json.loads(processes.read_log("command"))
        delays = [
            (datetime.fromisoformat(run["ended_at"]) - datetime.fromisoformat(run["created_at"])).total_seconds()
            for run in runs
        ]
        print(
            f"{run_count} runs, `poll: {poll}`: {memory_mb:.0f} MB, {cpu_percent:.1f}% of a core. {len(delays)} of {OTHER_RUN_COUNT} other runs "
            f"ended a median of {statistics.median(delays):.2f} s after their start, and at most {max(delays):.2f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spyhop", type=Path, required=True, help="the binary to measure")
    binary = parser.parse_args().spyhop.resolve()
    for run_count, poll in [(20, "1h"), (20, "1m")]:
        measure_sensors(binary, run_count, poll)


if __name__ == "__main__":
    main()

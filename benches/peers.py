"""How to start, trigger and query each system. All tuning is here or in temporal_worker.py."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

from processes import BENCHES_DIRECTORY, HOST, TOOLS, Processes, fetch_json, find_free_port
from workloads import MAX_RUNNING, Workload, render_workflow


def parse_timestamp(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class Peer(ABC):
    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.port = find_free_port()
        self.url = f"http://{HOST}:{self.port}"

    @abstractmethod
    def start_services(self, workloads: list[Workload]) -> None:
        """Start the services; return once they are ready and the workflows are registered."""

    @abstractmethod
    def trigger_run(self, workload: Workload, index: int) -> None:
        """Start one run, without waiting for it. Called from several threads."""

    @abstractmethod
    def get_end_time(self, workload: Workload) -> float | None:
        """Return the latest recorded end time, or None until all runs have succeeded."""

    @abstractmethod
    def count_succeeded_tasks(self, workload: Workload) -> int:
        """Return the number of the workload's tasks that the API reports as succeeded."""


class Spyhop(Peer):
    """`spyhop dev` with its defaults, in a new data directory."""

    def __init__(self, processes: Processes, binary: Path) -> None:
        super().__init__(processes)
        self.binary = binary
        self.token = ""

    def call_api(self, path: str, body: object = None) -> Any:
        return fetch_json(f"{self.url}/v1/{path}", body, self.token)

    def start_services(self, workloads: list[Workload]) -> None:
        directory = self.processes.directory / "workflows"
        directory.mkdir()
        for workload in workloads:
            (directory / f"{workload.name}.yaml").write_text(render_workflow(workload.graph))
        options = ("--online", "--port", self.port, "--concurrency", MAX_RUNNING)
        self.processes.start_service("dev", self.binary, "dev", directory, *options)
        self.token = self.processes.wait_until(lambda: re.search(r"token=(\S+)\s", self.processes.read_log("dev")))[1]
        self.processes.wait_until(
            lambda: sum(w["online"] for w in self.call_api("workflows")["items"]) == len(workloads)
        )

    def trigger_run(self, workload: Workload, index: int) -> None:
        self.call_api(f"workflows/{workload.name}/runs", {"key": str(index)})

    def list_runs(self, workload: Workload) -> Any:
        return self.call_api(f"runs?workflow={workload.name}&limit={workload.runs}")["items"]

    def get_end_time(self, workload: Workload) -> float | None:
        ended = [run for run in self.list_runs(workload) if run["ended_at"]]
        if any(run["state"] != "succeeded" for run in ended):
            raise RuntimeError(f"a run of {workload.name} did not succeed")
        return max(parse_timestamp(run["ended_at"]) for run in ended) if len(ended) == workload.runs else None

    def count_succeeded_tasks(self, workload: Workload) -> int:
        runs = (self.call_api(f"runs/{run['id']}/progress") for run in self.list_runs(workload))
        return sum(task["state"] == "succeeded" for run in runs for task in run["tasks"].values())


class Temporal(Peer):
    """The development server on a SQLite file, synced at each commit, and one Python worker."""

    def __init__(self, processes: Processes) -> None:
        super().__init__(processes)
        processes.env["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
        self.workflows = f"{self.url}/api/v1/namespaces/default/workflows"
        self.end_times: defaultdict[str, list[float]] = defaultdict(list)

    def start_services(self, workloads: list[Workload]) -> None:
        grpc_port = find_free_port()
        settings = {
            "frontend.enableServerVersionCheck": "false",
            "history.transferProcessorMaxPollRPS": 1000,  # Default 20, which rate-limits task dispatch.
            "system.enableActivityEagerExecution": "true",
        }
        self.processes.start_service(
            "server",
            *(TOOLS / "temporal-cli/bin/temporal", "server", "start-dev", "--headless"),
            *("--ip", HOST, "--port", grpc_port, "--http-port", self.port),
            *("--db-filename", "temporal.db"),
            *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
            *(f"--dynamic-config-value={key}={value}" for key, value in settings.items()),
        )
        self.processes.wait_until(lambda: fetch_json(f"{self.url}/api/v1/namespaces/default"))
        python = TOOLS / "temporal/bin/python"
        self.processes.start_service("worker", python, BENCHES_DIRECTORY / "temporal_worker.py", f"{HOST}:{grpc_port}")
        self.processes.wait_until(lambda: "ready" in self.processes.read_log("worker").splitlines())

    def trigger_run(self, workload: Workload, index: int) -> None:
        body = {"workflowType": {"name": "bench"}, "taskQueue": {"name": "bench"}, "input": [workload.name]}
        fetch_json(f"{self.workflows}/{workload.name}{index}", body)

    def get_end_time(self, workload: Workload) -> float | None:
        end_times = self.end_times[workload.name]
        for index in range(len(end_times), workload.runs):
            info = fetch_json(f"{self.workflows}/{workload.name}{index}")["workflowExecutionInfo"]
            if info["status"] != "WORKFLOW_EXECUTION_STATUS_COMPLETED":
                return None
            end_times.append(parse_timestamp(info["closeTime"]))
        return max(end_times)

    def count_succeeded_tasks(self, workload: Workload) -> int:
        count = 0
        for index in range(workload.runs):
            url = f"{self.workflows}/{workload.name}{index}/history?maximumPageSize=1000"
            events = fetch_json(url)["history"]["events"]
            count += sum(e["eventType"] == "EVENT_TYPE_ACTIVITY_TASK_COMPLETED" for e in events)
        return count

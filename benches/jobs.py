"""Runs Glue jobs on a fake Glue, and advances the functions' clock from each event to the next."""

import json
import math
import secrets

from capacity import Json
from meter import sum_usage

from functions import STACK, Stack, matches_pattern

SWEEP_INTERVAL_SECONDS = 60


class JobDriver:
    """Acts as Glue, EventBridge, the queue's delays and the scheduler's sweep schedule."""

    def __init__(self, stack: Stack, job_seconds: int) -> None:
        self.stack, self.job_seconds = stack, job_seconds
        # The end time of each job run that has not ended, by id.
        self.end_times: dict[str, float] = {}
        self.ended_ids: set[str] = set()
        stack.meter.fake_services["glue"] = self.handle_glue_request
        name = f"{STACK}_job_events"
        rule = stack.meter.send_json("events", "POST", "/", {"Name": name}, "AWSEvents.DescribeRule")
        targets = stack.meter.send_json("events", "POST", "/", {"Rule": name}, "AWSEvents.ListTargetsByRule")
        self.patterns = json.loads(rule["EventPattern"])["$or"]
        self.target = stack.functions[targets["Targets"][0]["Arn"]]

    def handle_glue_request(self, action: str, request: Json) -> Json:
        if action == "StartJobRun":
            run_id = f"jr_{secrets.token_hex(32)}"
            self.end_times[run_id] = self.stack.clock.get_time() + self.job_seconds
            return {"JobRunId": run_id}
        if action == "GetJobRun":
            state = "SUCCEEDED" if request["RunId"] in self.ended_ids else "RUNNING"
            return {"JobRun": {"Id": request["RunId"], "JobName": request["JobName"], "JobRunState": state}}
        raise ValueError(f"the fake Glue has no action {action}")

    def end_job(self, run_id: str) -> None:
        del self.end_times[run_id]
        self.ended_ids.add(run_id)
        detail = {"jobName": "job", "jobRunId": run_id, "state": "SUCCEEDED"}
        event = {"source": "aws.glue", "detail-type": "Glue Job State Change", "detail": detail}
        if not any(matches_pattern(pattern, event) for pattern in self.patterns):
            raise RuntimeError(f"the stack's rule does not match {event}")
        self.target.invoke_handler(event)

    def deliver_delayed_message(self) -> None:
        """Delivers the earliest delayed message, and checks that a probe of a running job writes nothing."""
        _, message_id, body = self.stack.delayed_messages.get_nowait()
        first_index, probe = len(self.stack.meter.charges), json.loads(body).get("probe")
        self.stack.invoke_worker(self.stack.get_function("worker_default"), message_id, body)
        if not probe or probe["id"] in self.ended_ids:
            self.stack.wait_until_idle()
        elif sum_usage(self.stack.meter.charges[first_index:]).get("write_units"):
            raise RuntimeError(f"the probe of {probe['id']} wrote to the table")

    def get_sweep_time(self) -> float:
        """Returns the time of the next sweep that finds a due item. The idle stack pays for the other sweeps."""
        items = [item for item in self.stack.meter.table.items.values() if item.get("wake_for") == {"S": "scheduler"}]
        deadlines = (int(item["wake_at"]["N"]) / 1000 for item in items)
        sweep_times = ((deadline // SWEEP_INTERVAL_SECONDS + 1) * SWEEP_INTERVAL_SECONDS for deadline in deadlines)
        return min(sweep_times, default=math.inf)

    def run_until_idle(self, max_seconds: float) -> None:
        """Processes job ends, delayed messages and sweeps in time order, until no job or message remains."""
        stack, deadline = self.stack, self.stack.clock.get_time() + max_seconds
        stack.wait_until_idle()
        while self.end_times or not stack.delayed_messages.empty():
            end_time, run_id = min(((time, key) for key, time in self.end_times.items()), default=(math.inf, ""))
            message_time = min((entry[0] for entry in stack.delayed_messages.queue), default=math.inf)
            next_time = min(end_time, message_time, self.get_sweep_time())
            stack.clock.advance_to(next_time)
            if stack.clock.get_time() > deadline:
                raise TimeoutError(f"the jobs did not end in {max_seconds} simulated seconds")
            if next_time == message_time:
                self.deliver_delayed_message()
                continue
            if next_time == end_time:
                self.end_job(run_id)
            else:
                stack.get_function("scheduler").invoke_handler({"signal": "sweep"})
            stack.wait_until_idle()

"""Emulates Lambda for a stack on MiniStack: invokes the real binaries according to the event source mappings.

MiniStack's own Lambda bypasses any proxy for a function's requests, and batches stream records nondeterministically.
"""

import json
import queue
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from capacity import Item, Json
from clock import Clock
from meter import Charge, Meter, Response, start_http_server
from processes import HOST, TIMEOUT_SECONDS, Processes, fetch_json, find_free_port, read_memory_mb

STACK = "meter"
MODELLED_DURATION_S = 0.05  # The billed duration that is assumed for every invocation.
STREAM_POLL_S = 0.25
LOG_EVENT_BYTES = 26  # CloudWatch adds these to each line.
EMULATOR = Path(__file__).resolve().parent.parent / "localstack/ministack"


class Instance:
    """One process of a function, with its Runtime API."""

    def __init__(self, processes: Processes, binary: Path, env: dict[str, str], clock: Clock) -> None:
        self.clock = clock
        self.events = queue.Queue[bytes]()
        self.results = queue.Queue[tuple[str, bytes]]()
        name = f"{binary.name}-{uuid.uuid4()}"
        processes.start_service(
            name, binary, env=env | {"AWS_LAMBDA_RUNTIME_API": start_http_server(self.handle_runtime_request)}
        )
        self.pid = processes.services[name].pid
        self.log = (processes.directory / f"{name}.log").open("rb")

    def handle_runtime_request(self, method: str, path: str, _: dict[str, str], body: bytes) -> Response:
        if method == "POST":
            self.results.put((path, body))
            return 202, {}, b""
        event = self.events.get()
        deadline = str(int(1000 * (self.clock.get_time() + 120)))
        return 200, {"lambda-runtime-aws-request-id": str(uuid.uuid4()), "lambda-runtime-deadline-ms": deadline}, event


class Function:
    def __init__(self, processes: Processes, meter: Meter, binaries: Path, configuration: Json, clock: Clock) -> None:
        variables = configuration["Environment"]["Variables"]
        self.name, self.memory_mb = variables["SPYHOP_FUNCTION"], configuration["MemorySize"]
        env = variables | {
            **clock.env,
            "AWS_ENDPOINT_URL": f"http://{meter.address}",
            "AWS_ACCESS_KEY_ID": self.name,
            "AWS_LAMBDA_FUNCTION_NAME": configuration["FunctionName"],
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(self.memory_mb),
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        }
        self.meter, self.peak_mb = meter, 0.0
        self.start_instance: Callable[[], Instance] = lambda: Instance(
            processes, binaries / f"spyhop-{self.name}", env, clock
        )
        self.idle_instances = queue.LifoQueue[Instance]()

    def invoke_handler(self, event: object) -> Any:
        try:
            instance = self.idle_instances.get_nowait()
        except queue.Empty:
            instance = self.start_instance()
        instance.events.put(json.dumps(event).encode())
        path, result = instance.results.get(timeout=TIMEOUT_SECONDS)
        logged = instance.log.read()
        self.peak_mb = max(self.peak_mb, read_memory_mb([instance.pid], "status", "VmHWM"))
        self.idle_instances.put(instance)
        if not path.endswith("/response") or b'"ERROR"' in logged:
            raise RuntimeError(f"the {self.name} failed: {result!r} {logged!r}")
        usage = {
            "invocations": 1,
            "gb_seconds": MODELLED_DURATION_S * self.memory_mb / 1024,
            "log_bytes": len(logged) + LOG_EVENT_BYTES * logged.count(b"\n"),
        }
        self.meter.charges.append(Charge(self.name, "invocation", usage))
        return json.loads(result)


def matches_pattern(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, list):
        return value in pattern
    return isinstance(value, dict) and all(matches_pattern(inner, value.get(key)) for key, inner in pattern.items())


class Stack:
    """The default stack, made by `spyhop deploy` on a new MiniStack."""

    def __init__(self, processes: Processes, spyhop: Path, has_adjustable_clock: bool = False) -> None:
        self.clock = Clock(processes, has_adjustable_clock)
        self.processes, port = processes, find_free_port()
        processes.env |= {"AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        processes.env |= {"AWS_ENDPOINT_URL": f"http://{HOST}:{port}", "TMPDIR": str(processes.directory)}
        processes.start_service("ministack", EMULATOR, port)
        processes.wait_until(lambda: fetch_json(f"http://{HOST}:{port}/_localstack/health"))
        processes.run_command(spyhop, "deploy", "--stack", STACK, "--artifacts", spyhop.parent, "--yes")
        processes.run_command(spyhop, "deploy", "--print-template")
        self.alarm_count = processes.read_log("command").count("Type: AWS::CloudWatch::Alarm")

        self.meter = meter = Meter(port, f"{STACK}_state")
        mappings = meter.send_json("lambda", "GET", "/2015-03-31/event-source-mappings/")["EventSourceMappings"]
        # By ARN. These replace MiniStack's own functions and mappings, which are deleted below.
        self.functions: dict[str, Function] = {}
        self.sweep_schedules = self.list_schedules("sweeps")
        for mapping in mappings:
            meter.send_json("lambda", "DELETE", f"/2015-03-31/event-source-mappings/{mapping['UUID']}")
        for configuration in meter.send_json("lambda", "GET", "/2015-03-31/functions/")["Functions"]:
            function = Function(processes, meter, spyhop.parent, configuration, self.clock)
            self.functions[configuration["FunctionArn"]] = function
            meter.send_json("lambda", "DELETE", f"/2015-03-31/functions/{configuration['FunctionName']}")

        self.batches_records = False
        self.workers_enabled = threading.Event()
        self.workers_enabled.set()
        self.messages = queue.Queue[None]()  # One entry for each unprocessed SQS message.
        # The due time, id and body of each message that has a delay. `JobDriver` delivers them.
        self.delayed_messages = queue.PriorityQueue[tuple[float, str, str]]()
        self.streams: list[tuple[Json, queue.Queue[Json]]] = []
        self.polled_queue_count = sum(":sqs:" in mapping["EventSourceArn"] for mapping in mappings)
        meter.on_image, meter.on_messages = self.publish_image, self.notify_messages
        for mapping in mappings:
            self.attach_mapping(mapping, self.functions[mapping["FunctionArn"]])

    def get_function(self, name: str) -> Function:
        return next(function for arn, function in self.functions.items() if arn.endswith(f":{STACK}_{name}"))

    def attach_mapping(self, mapping: Json, function: Function) -> None:
        if ":sqs:" in mapping["EventSourceArn"]:
            if mapping["BatchSize"] != 1 or self.polled_queue_count != 1:
                raise ValueError("expected exactly one SQS mapping, with BatchSize 1")
            target = "AmazonSQS.GetQueueUrl"
            url_field = self.meter.send_json(
                "sqs", "POST", "/", {"QueueName": mapping["EventSourceArn"].split(":")[-1]}, target
            )
            for _ in range(mapping["ScalingConfig"]["MaximumConcurrency"]):
                self.start_loop(lambda: self.deliver_message(function, url_field))
        else:
            records = queue.Queue[Json]()
            self.streams.append((json.loads(mapping["FilterCriteria"]["Filters"][0]["Pattern"]), records))
            self.start_loop(lambda: self.deliver_records(function, records, mapping["BatchSize"]))

    def start_loop(self, step: Callable[[], None]) -> None:
        def run_loop() -> None:
            try:
                while True:
                    step()
            except Exception as error:
                self.meter.errors.append(repr(error))
                raise

        threading.Thread(target=run_loop, daemon=True).start()

    def publish_image(self, image: Item) -> None:
        record = {"eventName": "MODIFY", "dynamodb": {"NewImage": image}}
        for pattern, records in self.streams:
            if matches_pattern(pattern, record):
                records.put(record)

    def notify_messages(self, count: int) -> None:
        for _ in range(count):
            self.messages.put(None)

    def deliver_records(self, function: Function, records: queue.Queue[Json], max_batch_size: int) -> None:
        batch = [records.get()]
        if self.batches_records:
            time.sleep(-time.monotonic() % STREAM_POLL_S)
            batch += [records.get() for _ in range(min(records.qsize(), max_batch_size - 1))]
        function.invoke_handler({"Records": batch})
        for _ in batch:
            records.task_done()

    def deliver_message(self, function: Function, url_field: Json) -> None:
        self.messages.get()
        self.workers_enabled.wait()
        (message,) = self.meter.send_json("sqs", "POST", "/", url_field, "AmazonSQS.ReceiveMessage", "mapping")[
            "Messages"
        ]
        not_before = json.loads(message["Body"])["not_before"]
        if not_before:
            due_time = datetime.fromisoformat(not_before).timestamp()
            self.delayed_messages.put((due_time, message["MessageId"], message["Body"]))
        else:
            self.invoke_worker(function, message["MessageId"], message["Body"])
        receipt = url_field | {"ReceiptHandle": message["ReceiptHandle"]}
        self.meter.send_json("sqs", "POST", "/", receipt, "AmazonSQS.DeleteMessage", "mapping")
        self.messages.task_done()

    @staticmethod
    def invoke_worker(function: Function, message_id: str, body: str) -> None:
        if function.invoke_handler({"Records": [{"messageId": message_id, "body": body}]})["batchItemFailures"]:
            raise RuntimeError("the worker returned batchItemFailures")

    def wait_until_idle(self) -> None:
        """Blocks until all stream records and queue messages are processed."""
        idle_charge_count = -1
        while idle_charge_count != len(self.meter.charges):
            charges = len(self.meter.charges)
            busy = self.messages.unfinished_tasks or any(records.unfinished_tasks for _, records in self.streams)
            idle_charge_count = -1 if busy else charges
            time.sleep(0.05)
            if self.meter.errors:
                raise RuntimeError(self.meter.errors)

    def call_api(self, path: str, body: object = None, method: str = "POST") -> Any:
        path, _, query = f"/v1/{path}".partition("?")
        event = {
            "version": "2.0",
            "rawPath": path,
            "rawQueryString": query,
            "headers": {"host": "api", "content-type": "application/json"},
            "requestContext": {"http": {"method": "GET" if body is None else method, "path": path}, "timeEpoch": 0},
            "body": None if body is None else json.dumps(body),
        }
        response = self.get_function("api").invoke_handler(event)
        if response["statusCode"] >= 300:
            raise RuntimeError(f"{path}: {response['body']}")
        return json.loads(response["body"])

    def list_schedules(self, group: str) -> list[Json]:
        summaries = self.meter.send_json("scheduler", "GET", f"/schedules?ScheduleGroup={STACK}_{group}")["Schedules"]
        return [
            self.meter.send_json("scheduler", "GET", f"/schedules/{s['Name']}?groupName={s['GroupName']}")
            for s in summaries
        ]

    def fire_schedule(self, schedule: Json) -> None:
        self.meter.charges.append(Charge("eventbridge", "firing", {"firings": 1}))
        self.functions[schedule["Target"]["Arn"]].invoke_handler(json.loads(schedule["Target"]["Input"]))

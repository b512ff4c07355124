"""A loopback proxy in front of MiniStack that counts what AWS would bill for each request."""

import contextlib
import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import capacity
from processes import HOST

# The amount of each billed unit, under its key in shared/authoring/cost-model/prices.json.
Usage = dict[str, float]
Response = tuple[int, dict[str, str], bytes]  # Status, headers, body.
Handler = Callable[[str, str, dict[str, str], bytes], Response]  # Takes the method, path, headers and body.

WRITE_ACTIONS = ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")
SQS_BYTES_PER_BILLED_REQUEST = 64 * 1024


def start_http_server(handle: Handler) -> str:
    """Serves HTTP on a free loopback port until the process ends, and returns the address."""

    class Connection(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # A function need not wait for the Runtime API's reply.
                super().handle()

        def handle_request(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            request_headers = {name.lower(): value for name, value in self.headers.items()}
            status, headers, reply = handle(self.command, self.path, request_headers, body)
            self.send_response_only(status)
            for name, value in (headers | {"content-length": str(len(reply))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST = do_PUT = do_DELETE = handle_request

    server = ThreadingHTTPServer((HOST, 0), Connection)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"{HOST}:{server.server_port}"


def build_headers(service: str, caller: str, target: str) -> dict[str, str]:
    """MiniStack routes by the credential's scope and checks no signature."""
    credential = f"Credential={caller}/20270101/us-east-1/{service}/aws4_request"
    headers = {"authorization": f"AWS4-HMAC-SHA256 {credential}, SignedHeaders=host, Signature=0"}
    return headers | ({"x-amz-target": target, "content-type": "application/x-amz-json-1.0"} if target else {})


def remove_delays(batch: bytes) -> bytes:
    """MiniStack would delay a message in real time, so `Stack` delays it by the functions' clock instead."""
    request = json.loads(batch)
    for entry in request["Entries"]:
        entry.pop("DelaySeconds", None)
    return json.dumps(request).encode()


@dataclass(frozen=True)
class Charge:
    caller: str
    action: str
    usage: Usage
    started_at: float = 0
    ended_at: float = 0


def sum_usage(charges: list[Charge]) -> Usage:
    usage: Usage = defaultdict(float)
    for charge in charges:
        for name, amount in charge.usage.items():
            usage[name] += amount
    return dict(usage)


class Meter:
    """Records a `Charge` for each request. The access key id identifies the caller."""

    def __init__(self, port: int, table_name: str) -> None:
        self.port = port
        self.connections = threading.local()
        self.write_lock = threading.Lock()
        self.charges: list[Charge] = []
        self.errors: list[str] = []
        # Services that answer in place of MiniStack, given the action and its input. Their requests are free.
        self.fake_services: dict[str, Callable[[str, capacity.Json], capacity.Json]] = {}
        # Called with each written item, and with the number of messages in each SQS send.
        self.on_image: Callable[[capacity.Item], None] = lambda _: None
        self.on_messages: Callable[[int], None] = lambda _: None
        description = self.send_json(
            "dynamodb", "POST", "/", {"TableName": table_name}, "DynamoDB_20120810.DescribeTable"
        )
        self.table = capacity.Table(description["Table"])
        self.address = start_http_server(self.handle)

    def forward_request(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Response:
        # MiniStack closes a connection after five idle seconds.
        if time.monotonic() - getattr(self.connections, "last_used_at", -math.inf) > 1:
            self.connections.current = HTTPConnection(HOST, self.port)
        forwarded_headers = {name: value for name, value in headers.items() if name not in ("content-length", "expect")}
        self.connections.current.request(method, path, body, forwarded_headers)
        response = self.connections.current.getresponse()
        reply = response.status, {name.lower(): value for name, value in response.getheaders()}, response.read()
        self.connections.last_used_at = time.monotonic()
        return reply

    def send_json(
        self, service: str, method: str, path: str, body: object = None, target: str = "", caller: str = ""
    ) -> Any:
        """Sends a JSON request from the benchmark itself. It is metered only if `caller` is set."""
        send = self.handle if caller else self.forward_request
        content = b"" if body is None else json.dumps(body).encode()
        status, _, reply = send(method, path, build_headers(service, caller or "test", target), content)
        if status >= 300:
            raise RuntimeError(f"{method} {path} {target} returned {status}: {reply[:500]!r}")
        return json.loads(reply or "null")

    def handle(self, method: str, path: str, headers: dict[str, str], body: bytes) -> Response:
        caller, _, _, service = headers["authorization"].split("Credential=")[1].split("/")[:4]
        action = headers.get("x-amz-target", f"{service} {method}").rpartition(".")[2]
        started_at, images = time.time(), list[capacity.Item]()
        try:
            if action in WRITE_ACTIONS:
                reply, usage, images = self.meter_write(action, headers, json.loads(body))
            elif service in self.fake_services:
                output = json.dumps(self.fake_services[service](action, json.loads(body))).encode()
                reply, usage = (200, {"content-type": "application/x-amz-json-1.1"}, output), {}
            else:
                if action == "SendMessageBatch":
                    body = remove_delays(body)
                reply = self.forward_request(method, path, headers, body)
                usage = self.compute_usage(service, action, body, reply[2])
        except Exception as error:
            self.errors.append(f"{action}: {error!r}")
            raise
        self.charges.append(Charge(caller, action, usage, started_at, time.time()))
        for image in images:
            self.on_image(image)
        if action.startswith("SendMessage"):
            self.on_messages(len(json.loads(body).get("Entries", [body])))
        return reply

    def meter_write(
        self, action: str, headers: dict[str, str], request: capacity.Json
    ) -> tuple[Response, Usage, list[capacity.Item]]:
        if action == "UpdateItem":
            request["ReturnValues"] = "ALL_NEW"  # The write units depend on the updated item's size.
        with self.write_lock:
            reply = self.forward_request("POST", "/", headers, json.dumps(request).encode())
            if reply[0] != 200 and b"ConditionalCheckFailed" not in reply[2]:
                raise RuntimeError(reply[2])
            writes = self.table.apply_writes(action, request, json.loads(reply[2]) if reply[0] == 200 else None)
        return reply, {"write_units": sum(units for units, _ in writes)}, [item for _, item in writes if item]

    @staticmethod
    def compute_usage(service: str, action: str, request: bytes, reply: bytes) -> Usage:
        if service == "dynamodb":
            return {"read_units": capacity.count_read_units(action, json.loads(request), json.loads(reply))}
        if service == "sqs":
            return {"sqs_requests": math.ceil(max(len(request), len(reply)) / SQS_BYTES_PER_BILLED_REQUEST)}
        if service == "s3":
            return {"s3_gets" if action == "s3 GET" else "s3_puts": 1}
        if service in ("scheduler", "events") and action != "PutEvents":
            return {}  # Managing schedules and rules is free.
        raise ValueError(f"the meter has no price for {service}")

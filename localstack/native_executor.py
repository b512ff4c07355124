"""A LocalStack plugin that runs `provided.*` functions as plain processes, for machines without Docker.

Each execution environment is one `bootstrap` process and a server that implements the Lambda Runtime API for it.
"""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from typing import Any

InvocationResult = import_module("localstack.services.lambda_.invocation.lambda_models").InvocationResult
Plugin: Any = import_module("localstack.services.lambda_.invocation.plugins").RuntimeExecutorPlugin


class Sandbox(ThreadingHTTPServer):
    """One `bootstrap` process, and the Runtime API that it polls."""

    def __init__(self, code: str, variables: dict[str, str]) -> None:
        super().__init__(("127.0.0.1", 0), RuntimeApi)
        self.events: queue.SimpleQueue[tuple[dict[str, str], bytes] | None] = queue.SimpleQueue()
        # Each reply is a body and whether it is an error. A None in `events` ends the pending poll.
        self.replies: queue.SimpleQueue[tuple[bytes, bool]] = queue.SimpleQueue()
        self.log_descriptor, self.log_offset = tempfile.mkstemp()[0], 0
        runtime_variables = {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self.server_port}", "LAMBDA_TASK_ROOT": code}
        inherited = {name: os.environ[name] for name in ("PATH", "TMPDIR", "AWS_EC2_METADATA_DISABLED")}
        self.process = subprocess.Popen(
            [f"{code}/bootstrap"],
            cwd=code,
            env=inherited | variables | runtime_variables,
            stdin=subprocess.DEVNULL,
            stdout=self.log_descriptor,
            stderr=self.log_descriptor,
            start_new_session=True,
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()
        threading.Thread(target=self.report_exit, daemon=True).start()

    def report_exit(self) -> None:
        self.replies.put(build_error_reply("Runtime.ExitError", f"Runtime exited with status {self.process.wait()}"))

    def read_new_log(self) -> str:
        text = os.pread(self.log_descriptor, 1 << 20, self.log_offset)
        self.log_offset += len(text)
        return text.decode(errors="replace")

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self) -> None:
        self.kill()
        self.events.put(None)
        self.shutdown()
        self.server_close()
        os.close(self.log_descriptor)


class RuntimeApi(BaseHTTPRequestHandler):
    server: Sandbox

    def do_GET(self) -> None:
        if event := self.server.events.get():
            self.send_reply(200, *event)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_reply(202, {}, b"")
        self.server.replies.put((body, self.path.endswith("/error")))

    def send_reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def build_error_reply(kind: str, message: str) -> tuple[bytes, bool]:
    return json.dumps({"errorType": kind, "errorMessage": message}).encode(), True


class NativeExecutor:
    """Implements the interface of LocalStack's `RuntimeExecutor`."""

    def __init__(self, environment_id: str, function_version: Any) -> None:
        self.id, self.config = environment_id, function_version.config
        self.variables: dict[str, str] = {}
        self.sandbox: Sandbox | None = None

    def start(self, env_vars: dict[str, object]) -> None:
        self.variables = {name: str(value) for name, value in env_vars.items()}

    def stop(self) -> None:
        sandbox, self.sandbox = self.sandbox, None
        if sandbox:
            sandbox.close()

    def invoke(self, payload: dict[str, str]) -> Any:
        if not self.sandbox or self.sandbox.process.poll() is not None:
            self.stop()
            self.sandbox = Sandbox(str(self.config.code.get_unzipped_code_location()), self.variables)
        sandbox = self.sandbox
        headers = {
            "Lambda-Runtime-Aws-Request-Id": payload["invoke-id"],
            "Lambda-Runtime-Invoked-Function-Arn": payload["invoked-function-arn"],
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + self.config.timeout) * 1000)),
        }
        sandbox.events.put((headers, payload["payload"].encode()))
        try:
            body, failed = sandbox.replies.get(timeout=self.config.timeout)
        except queue.Empty:
            sandbox.kill()
            body, failed = build_error_reply("Sandbox.Timedout", f"Task timed out after {self.config.timeout} seconds")
        log = f"START RequestId: {payload['invoke-id']}\n{sandbox.read_new_log()}"
        return InvocationResult(payload["invoke-id"], body, failed, log)

    def get_address(self) -> str:
        return "127.0.0.1"

    get_endpoint_from_executor = get_address

    def get_runtime_endpoint(self) -> str:
        return ""

    def get_logs(self) -> str:
        return self.sandbox.read_new_log() if self.sandbox else ""

    @classmethod
    def prepare_version(cls, function_version: Any) -> None:
        function_version.config.code.prepare_for_execution()

    @classmethod
    def cleanup_version(cls, function_version: Any) -> None:
        """LocalStack itself removes the unzipped code."""

    @classmethod
    def validate_environment(cls) -> bool:
        return True


class NativePlugin(Plugin):  # type: ignore[misc]
    name = "native"

    def load(self) -> type[NativeExecutor]:
        return NativeExecutor

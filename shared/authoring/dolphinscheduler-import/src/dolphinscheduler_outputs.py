"""Turns the `${setValue(name=value)}` that a script prints into Spyhop outputs.

As a command, it passes its input through and records the names in its arguments.
In a Python task, `capture` does the same for all that the task and its children print.
"""

import atexit
import os
import re
import subprocess
import sys
import uuid

SET_VALUE_PREFIX = re.compile(rb"[$#]\{setValue\(")
MAX_PENDING_BYTES = 1 << 20


def capture(*names: str) -> None:
    """Redirect stdout and stderr to a child process that runs this file with `names`."""
    child = subprocess.Popen([sys.executable, __file__, *names], stdin=subprocess.PIPE)
    assert child.stdin is not None
    for stream in (1, 2):
        os.dup2(child.stdin.fileno(), stream)
    child.stdin.close()

    def finish() -> None:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        if child.wait() != 0:
            os._exit(1)

    atexit.register(finish)


def extract_values(text: bytes, names: list[str], values: dict[str, str]) -> bytes:
    """Add the `names` that `text` sets to `values`. Return the suffix that may hold an incomplete `setValue`."""
    position = 0
    while start := SET_VALUE_PREFIX.search(text, position):
        end = text.find(b")}", start.end())
        if end < 0:
            tail = text[start.start() :]
            return tail if len(tail) < MAX_PENDING_BYTES else text[-16:]
        pair = text[start.end() : end].decode(errors="replace")
        name, equals, value = pair.partition("=")
        if equals and name in names:
            values[name] = value
        position = end
    return text[position:][-16:]


def main(names: list[str]) -> None:
    """Pass standard input through, and record the last value of each name."""
    values: dict[str, str] = {}
    pending = b""
    while chunk := os.read(0, 1 << 16):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
        pending = extract_values(pending + chunk, names, values)
    delimiter = uuid.uuid4().hex
    with open(os.environ["SPYHOP_OUTPUT"], "a", encoding="utf-8") as output:
        for name, value in values.items():
            key = re.sub(r"[^\w.-]", "_", name)
            output.write(f"{key}<<{delimiter}\n{value}\n{delimiter}\n")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Time spyhop's commands on usual inputs and on ten times as much, and print a Markdown table."""

import argparse
import json
import sys
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from typing import NamedTuple

from processes import Processes, manage_processes
from report import describe_hardware, print_table
from workloads import Graph, build_chain, render_workflow

SAMPLE_COUNT = 3
TASKS_PER_WORKFLOW = 20


def build_layers(tasks: int, width: int = 10) -> Graph:
    """Each task depends on two tasks of the previous layer."""
    return {
        f"t{i}": [f"t{i - width}", f"t{i // width * width - width + (i + 3) % width}"] if i >= width else []
        for i in range(tasks)
    }


def build_export(number: int) -> dict[str, object]:
    """A DolphinScheduler workflow: a chain of shell tasks."""
    script = "echo ${day} $[yyyyMMdd-1]\n" * 10
    codes = range(1000 * number + 1, 1000 * number + 1 + TASKS_PER_WORKFLOW)
    day = [{"prop": "day", "direct": "IN", "type": "VARCHAR", "value": "${system.biz.date}"}]
    return {
        "workflowDefinition": {"code": number + 1, "name": f"w{number}", "globalParams": json.dumps(day)},
        "workflowTaskRelationList": [{"preTaskCode": code - 1, "postTaskCode": code} for code in codes[1:]],
        "taskDefinitionList": [
            {"code": code, "name": f"t{code}", "taskType": "SHELL", "taskParams": {"rawScript": script}}
            for code in codes
        ],
    }


def write_inputs(directory: Path, scale: int) -> None:
    files = {
        f"flows/flow-{n}.yaml": f"schedule: '{n % 60} 3 29 2 *'\n{render_workflow(build_layers(TASKS_PER_WORKFLOW))}"
        for n in range(50 * scale)
    }
    files |= {f"data/{n // 20}/{n}.sql": f"select {n};\n" * 400 for n in range(100 * scale)}
    large = render_workflow(build_layers(200 * scale))
    files |= {
        "large.yaml": large,
        "broken.yaml": large.replace("shell", "shel"),
        "failing.yaml": large.replace("t0: {shell: 'true'", "t0: {shell: 'false'"),
        "gated.yaml": render_workflow(build_chain(200 * scale)).replace("shell: 'true'", "approval: {message: go}", 1),
        "each.yaml": f"tasks: {{t: {{shell: 'echo n=1 >> $SPYHOP_OUTPUT', for_each: {list(range(200 * scale))}}}}}",
        "loud.yaml": render_workflow(build_chain(1), f'seq -f "%099g" {30_000 * scale}'),
        "bundled.yaml": f"files: [data/]\n{render_workflow(build_chain(5))}",
        "daily.yaml": render_workflow(build_chain(2)),
        "export.json": json.dumps([build_export(number) for number in range(50 * scale)]),
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


class Step(NamedTuple):
    input_size: str
    command: str
    is_repeatable: bool
    exit_status: int


def generate_steps(scale: int) -> Iterator[Step]:
    """Yields the commands to time. Each depends on the previous ones."""
    days = f"--from 2020-01-01 --to {date(2020, 1, 1) + timedelta(days=30 * scale - 1)}"
    # The prefix `!` marks a command that can run only once, and the suffix ` =N` gives its expected exit status.
    groups = {
        "none": "schema; completions bash; !init first; !pool set p 2; pool list; secret list; workers; doctor",
        "50 workflows": "validate flows; cost flows; !apply flows --online; apply flows; workflow list; "
        "schedule list; workflow show flow-1; workflow versions flow-1; !workflow offline flow-1; "
        "!workflow delete flow-2 --yes; audit --all; !import dolphinscheduler export.json --out imported",
        "200 tasks": "validate large.yaml; validate broken.yaml =2; graph large.yaml; graph large.yaml --format svg; "
        "!run large.yaml; status large@latest; status large@latest --json; logs large@latest; !run failing.yaml =1; "
        "why failing@latest; !mark-success failing@latest t0; !apply gated.yaml daily.yaml --online; !start gated; "
        "!pause gated@latest; !resume gated@latest; !stop gated@latest; !rerun gated@latest",
        "200 items": "!run each.yaml; status each@latest --json; logs each@latest",
        "100 files": "!run bundled.yaml",
        "3 MB of log": "!run loud.yaml; logs loud@latest; logs loud@latest t0 --tail 20",
        "30 days": f"backfill start daily {days} --dry-run; !backfill start daily {days} --wait; "
        f"backfill start daily {days} --missing --dry-run; backfill list; backfill status daily@latest; "
        f"runs daily --all; runs; status; schedule preview flow-3 --count {3 * scale}",
    }
    for size, commands in groups.items():
        for command in commands.split("; "):
            arguments, _, status = command.removeprefix("!").partition(" =")
            yield Step(size, arguments, not command.startswith("!"), int(status or 0))


def measure_commands(processes: Processes, spyhop: Path, scale: int) -> Iterator[float]:
    """Yields the median milliseconds of each step, on inputs of `scale` times the usual size."""
    write_inputs(processes.directory, scale)
    for _, command, repeatable, status in generate_steps(scale):
        samples = range(SAMPLE_COUNT if repeatable else 1)
        elapsed = median(processes.run_command(spyhop, *command.split(), status=status) for _ in samples)
        print(f"{scale}x {command}: {1000 * elapsed:.0f} ms", file=sys.stderr)
        yield 1000 * elapsed


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run commands", description=__doc__)
    parser.add_argument("--spyhop", type=Path, required=True, help="the binary")
    spyhop = parser.parse_args().spyhop.resolve()
    columns = []
    for scale in (1, 10):
        with manage_processes() as processes:
            columns.append([f"{ms:,.0f}" for ms in measure_commands(processes, spyhop, scale)])
    rows = ([f"`{step.command}`", step.input_size, *ms] for step, *ms in zip(generate_steps(1), *columns, strict=True))
    print(f"{describe_hardware()}\n")
    print_table(["Command", "Usual input", "ms", "Ten times the input, ms"], rows)


if __name__ == "__main__":
    main()

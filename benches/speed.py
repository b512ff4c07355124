"""Time spyhop's embedded host beside Temporal, and print Markdown tables."""

import argparse
import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from peers import Peer, Spyhop, Temporal
from processes import (
    HOST,
    Processes,
    manage_processes,
    measure_memory_mb,
    measure_peak_memory_mb,
    read_cpu_seconds,
    read_machine_cpu_seconds,
)
from report import describe_hardware, format_target, print_table
from workloads import WORKLOADS, Workload, build_chain, render_workflow

# Long, to limit CPU use. Results use recorded end times, so they do not depend on it.
POLL_INTERVAL_SECONDS = 0.25
IDLE_SECONDS = 10.0
TRIGGER_THREADS = 8
WARMUP = WORKLOADS["warmup"]
COMPARED_WORKLOADS = ("chain", "fan", "many")
SCALING_PARTS = ("chain-scale", "fan-scale")
PARTS = (*COMPARED_WORKLOADS, *SCALING_PARTS, "idle", "run", "startup")

PeerFactory = Callable[[Processes], Peer]
Row = list[str]


@dataclass(frozen=True)
class Sample:
    wall_seconds: float
    cpu_seconds: float
    other_cores: float  # The average number of cores that unrelated processes used.
    peak_mb: float


def run_workload(peer: Peer, workload: Workload) -> Sample:
    """Trigger the workload, and wait until every run and every task is recorded as a success."""
    cpu, own_cpu, machine_cpu, started_at = (
        read_cpu_seconds(),
        time.process_time(),
        read_machine_cpu_seconds(),
        time.time(),
    )
    with ThreadPoolExecutor(TRIGGER_THREADS) as pool:
        list(pool.map(partial(peer.trigger_run, workload), range(workload.runs)))
    wall = peer.processes.wait_until(lambda: peer.get_end_time(workload), POLL_INTERVAL_SECONDS) - started_at
    cpu = read_cpu_seconds() - cpu
    other = read_machine_cpu_seconds() - machine_cpu - cpu - (time.process_time() - own_cpu)
    sample = Sample(wall, cpu, max(0.0, other) / (time.time() - started_at), measure_peak_memory_mb())
    if (recorded := peer.count_succeeded_tasks(workload)) != workload.tasks:
        raise RuntimeError(f"{recorded} of {workload.tasks} tasks are recorded as succeeded")
    return sample


def measure_sample(create_peer: PeerFactory, workload: Workload) -> Sample:
    """Measure `workload` once, on a new database, after one warm-up run."""
    with manage_processes() as processes:
        peer = create_peer(processes)
        peer.start_services([WARMUP, workload])
        run_workload(peer, WARMUP)
        sample = run_workload(peer, workload)
    figures = " ".join(f"{name}={value:.3f}" for name, value in vars(sample).items())
    print(f"{type(peer).__name__} {workload.name}: {figures}", file=sys.stderr)
    return sample


def compute_median_seconds(samples: list[Sample]) -> float:
    return median(sample.wall_seconds for sample in samples)


def format_other_cores(samples: list[Sample]) -> str:
    return f"{median(sample.other_cores for sample in samples):.2f}"


def compare_peers(peers: list[PeerFactory], name: str, repeats: int) -> Row:
    workload = WORKLOADS[name]
    units: dict[str, tuple[str, Callable[[float], str]]] = {
        "chain": ("ms per hop", lambda seconds: f"{1000 * seconds / workload.tasks:.2f}"),
        "fan": ("tasks per second", lambda seconds: f"{workload.tasks / seconds:.0f}"),
        "many": ("seconds", lambda seconds: f"{seconds:.2f}"),
    }
    unit, format_value = units[name]
    # Samples are interleaved, so that background load affects both systems equally.
    rounds = [[measure_sample(peer, workload) for peer in peers] for _ in range(repeats)]
    samples = [list(peer_samples) for peer_samples in zip(*rounds, strict=True)]
    row = [f"`{name}`, {unit}"]
    for peer_samples in samples:
        durations = [sample.wall_seconds for sample in peer_samples]
        best_and_worst = sorted((format_value(min(durations)), format_value(max(durations))), key=float)
        row.append(f"{format_value(compute_median_seconds(peer_samples))} ({' to '.join(best_and_worst)})")
    if len(samples) == 2:
        ratio = compute_median_seconds(samples[1]) / compute_median_seconds(samples[0])
        row += [f"{ratio:.1f}", format_target("2", ratio >= 2)]
    return [*row, format_other_cores([sample for peer_samples in samples for sample in peer_samples])]


def measure_scaling(spyhop: PeerFactory, shape: str, repeats: int) -> Row:
    small, large = WORKLOADS[f"{shape}-200"], WORKLOADS[f"{shape}-10000"]
    small_samples = [measure_sample(spyhop, small) for _ in range(repeats)]
    large_samples = [measure_sample(spyhop, large) for _ in range(min(repeats, 3))]
    small_ms, large_ms = (
        1000 * compute_median_seconds(small_samples) / small.tasks,
        1000 * compute_median_seconds(large_samples) / large.tasks,
    )
    ratio, peak = large_ms / small_ms, max(sample.peak_mb for sample in large_samples)
    figures = [f"{small_ms:.2f}", f"{large_ms:.2f}", f"{ratio:.2f}", format_target("1.5", ratio <= 1.5)]
    return [
        f"`{shape}`",
        *figures,
        f"{peak:.0f}",
        format_target("150", peak <= 150),
        format_other_cores(small_samples + large_samples),
    ]


def measure_idle(create_peer: PeerFactory) -> tuple[float, float]:
    """Return idle memory in MB and idle CPU as a percentage of one core."""
    with manage_processes() as processes:
        peer = create_peer(processes)
        peer.start_services([WARMUP, *(WORKLOADS[name] for name in COMPARED_WORKLOADS)])
        run_workload(peer, WARMUP)
        time.sleep(1)
        cpu = read_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return measure_memory_mb(), 100 * (read_cpu_seconds() - cpu) / IDLE_SECONDS


def measure_one_task_ms(binary: Path) -> float:
    with manage_processes() as processes:
        (processes.directory / "one.yaml").write_text(render_workflow(build_chain(1)))
        return 1000 * processes.run_command(binary, "run", "one.yaml")


def measure_first_poll(binary: Path) -> tuple[float, float]:
    """Milliseconds from exec to a function's first request of the Runtime API, and its peak memory by then."""
    with manage_processes() as processes, socket.create_server((HOST, 0)) as runtime:
        address = f"{HOST}:{runtime.getsockname()[1]}"
        aws_variables = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "LAMBDA_FUNCTION_NAME", "LAMBDA_FUNCTION_VERSION")
        spyhop_variables = (
            "STACK",
            "TABLE",
            "BUCKET",
            "QUEUE_PREFIX",
            "SCHEDULE_GROUP",
            "SCHEDULE_ROLE",
            "TRIGGER_ARN",
        )
        processes.env |= {f"AWS_{name}": "test" for name in aws_variables} | {
            f"SPYHOP_{name}": "test" for name in spyhop_variables
        }
        processes.env |= {
            "AWS_LAMBDA_RUNTIME_API": address,
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
            "AWS_ENDPOINT_URL": f"https://{address}",
            "AWS_REGION": "us-east-1",
        }
        runtime.settimeout(30)
        started_at = time.perf_counter()
        processes.start_service("function", binary)
        with runtime.accept()[0] as connection:
            request = connection.recv(4096)
            elapsed = time.perf_counter() - started_at
            if b"/runtime/invocation/next" not in request:
                raise RuntimeError(f"{binary.name} first sent {request!r}")
            return 1000 * elapsed, measure_peak_memory_mb()


def measure_idle_and_startup(parts: list[str], peers: list[PeerFactory], binary: Path, repeats: int) -> Iterator[Row]:
    if "idle" in parts:
        (memory, cpu), *others = map(measure_idle, peers)
        yield ["Idle memory of `spyhop dev`", f"{memory:.0f} MB", format_target("30 MB", memory <= 30)]
        yield ["Idle CPU of `spyhop dev`", f"{cpu:.1f}%", format_target("1%", cpu < 1)]
        for memory, cpu in others:
            yield ["Idle memory and CPU of Temporal", f"{memory:.0f} MB, {cpu:.1f}%", ""]
    if "run" in parts:
        elapsed = median(measure_one_task_ms(binary) for _ in range(4 * repeats + 1))
        yield ["`spyhop run` of one task in a new home", f"{elapsed:.0f} ms", format_target("50 ms", elapsed <= 50)]
    for function in ("trigger", "scheduler") if "startup" in parts else ():
        samples = [measure_first_poll(binary.with_name(f"spyhop-{function}")) for _ in range(4 * repeats + 1)]
        elapsed, peak = median(ms for ms, _ in samples), max(mb for _, mb in samples)
        yield [
            f"The {function}, from exec to its first poll",
            f"{elapsed:.1f} ms",
            format_target("30 ms", elapsed <= 30),
        ]
        yield [f"The {function}'s peak memory by then", f"{peak:.0f} MB", format_target("40 MB", peak <= 40)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run speed", description=__doc__)
    parser.add_argument("--spyhop", type=Path, required=True, help="the binary, with the functions beside it")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to measure")
    parser.add_argument("--repeats", type=int, default=5, help="samples for each median")
    parser.add_argument("--alone", action="store_true", help="leave Temporal out")
    args = parser.parse_args()

    binary = args.spyhop.resolve()
    spyhop: PeerFactory = partial(Spyhop, binary=binary)
    peers: list[PeerFactory] = [spyhop] if args.alone else [spyhop, Temporal]
    print(f"{describe_hardware()}\n")
    if rows := [compare_peers(peers, name, args.repeats) for name in COMPARED_WORKLOADS if name in args.only]:
        comparison_columns = [] if args.alone else ["Temporal", "Speedup", "Target"]
        print_table(["Workload", "spyhop", *comparison_columns, "Other cores"], rows)
    if rows := [
        measure_scaling(spyhop, name.removesuffix("-scale"), args.repeats)
        for name in SCALING_PARTS
        if name in args.only
    ]:
        header = ["Shape", "ms per task at 200", "At 10,000", "Ratio", "Target", "Peak MB", "Target", "Other cores"]
        print_table(header, rows)
    if rows := list(measure_idle_and_startup(args.only, peers, binary, args.repeats)):
        print_table(["Measure", "Figure", "Target"], rows)


if __name__ == "__main__":
    main()

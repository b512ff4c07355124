"""The graphs that spyhop and Temporal both run."""

from dataclasses import dataclass

# Task name -> its upstream tasks, in topological order.
Graph = dict[str, list[str]]

COMMAND = "true"
MAX_RUNNING = 16


def build_chain(length: int) -> Graph:
    return {f"t{i}": [f"t{i - 1}"] if i else [] for i in range(length)}


def build_fan(width: int) -> Graph:
    """Return `width` parallel tasks between one first and one last task, so `width + 2` in total."""
    middle = {f"t{i}": ["head"] for i in range(width)}
    return {"head": [], **middle, "tail": list(middle)}


def render_workflow(graph: Graph, command: str = COMMAND) -> str:
    return render_tasks(graph, f"shell: '{command}'")


def render_tasks(graph: Graph, action: str) -> str:
    """Returns a workflow in which every task has the YAML entry `action`."""
    tasks = (f"  {name}: {{{action}, needs: [{', '.join(needs)}]}}\n" for name, needs in graph.items())
    return "tasks:\n" + "".join(tasks)


@dataclass(frozen=True)
class Workload:
    """`runs` runs of one graph, all triggered at once."""

    name: str
    graph: Graph
    runs: int = 1

    @property
    def tasks(self) -> int:
        return self.runs * len(self.graph)


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("warmup", build_fan(2)),
        Workload("chain", build_chain(50)),
        Workload("fan", build_fan(200)),
        Workload("many", build_fan(2), runs=50),
        Workload("chain-200", build_chain(200)),
        Workload("chain-10000", build_chain(10_000)),
        Workload("fan-200", build_fan(198)),
        Workload("fan-10000", build_fan(9_998)),
    )
}

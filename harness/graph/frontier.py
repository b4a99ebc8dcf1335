"""Which jobs are ready, running, done or blocked. The longest remaining chain goes first."""

import heapq

from harness.graph.graph import Node
from harness.results.layout import Failure


def chain_costs(nodes: list[Node]) -> dict[Node, float]:
    """For each node, its cost plus that of the costliest chain that waits for it. Parents are listed first."""
    chains = dict.fromkeys(nodes, 0.0)
    for node in reversed(nodes):
        chains[node] += node.cost
        for parent in node.parents:
            if parent in chains:
                chains[parent] = max(chains[parent], chains[node])
    return chains


class Frontier:
    """The state of the jobs that have to run. Parents outside `nodes` are already done."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.chains = chain_costs(nodes)
        self.active: set[Node] = set()
        self.done: set[Node] = set()
        self.failed: dict[Node, Failure] = {}
        self.blocked: set[Node] = set()
        self._children: dict[Node, list[Node]] = {node: [] for node in nodes}
        self._awaited: dict[Node, int] = {}
        self._ready: list[tuple[float, str]] = []
        for node in nodes:
            parents = {parent for parent in node.parents if parent in self._children}
            self._awaited[node] = len(parents)
            for parent in parents:
                self._children[parent].append(node)
            if not parents:
                self.requeue(node)

    @property
    def ready(self) -> int:
        return len(self._ready)

    @property
    def unsettled(self) -> int:
        """How many jobs are active, or may still run."""
        return len(self.nodes) - len(self.done) - len(self.failed) - len(self.blocked)

    def longest_chain(self) -> float:
        """The cost of the costliest chain that has not started."""
        return -self._ready[0][0] if self._ready else 0.0

    def take(self) -> Node | None:
        if not self._ready:
            return None
        node = self.nodes[heapq.heappop(self._ready)[1]]
        self.active.add(node)
        return node

    def requeue(self, node: Node) -> None:
        self.active.discard(node)
        heapq.heappush(self._ready, (-self.chains[node], node.id))

    def finish(self, node: Node) -> None:
        self.active.remove(node)
        self.done.add(node)
        for child in self._children[node]:
            self._awaited[child] -= 1
            if not self._awaited[child]:
                self.requeue(child)

    def fail(self, node: Node, failure: Failure) -> None:
        self.active.remove(node)
        self.failed[node] = failure
        dependants = list(self._children[node])
        while dependants:
            if (child := dependants.pop()) not in self.blocked:
                self.blocked.add(child)
                dependants += self._children[child]

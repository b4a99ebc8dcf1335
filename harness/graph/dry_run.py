"""Describing a plan without running it."""

import os
from collections import defaultdict
from collections.abc import Mapping

from harness.graph.estimate import CPU_CORE_GFLOPS, GPU_GFLOPS, SECONDS_PER_JOB, Pace, duration
from harness.graph.frontier import chain_costs
from harness.graph.graph import Node
from harness.graph.plan import Plan
from harness.results.store import Result

MOST_NAMES = 60


def describe_plan(plan: Plan, done: Mapping[str, Result]) -> str:
    """The tables, the jobs, and estimates of time and disk for those that are not stored."""
    todo = [node for node in plan.nodes if node.id not in done]
    lines = ["Tables"]
    lines += [f"  {table.name:<16} {len(table.cells):>4} cells  {table.title}" for table in plan.tables]
    trainings = sum(node.job.trains_model for node in plan.nodes)
    lines += ["", f"Jobs: {len(plan.nodes)}, of which {trainings} train a model. {len(done)} are stored."]
    lines += _listing(todo)
    if plan.missing:
        names = ", ".join(sorted({data.name for data in plan.missing}))
        lines += ["", f"Datasets not found, so their jobs count as not stored: {names}"]
    if todo:
        lines += ["", *_estimates(todo, done)]
    return "\n".join(lines)


def _listing(todo: list[Node]) -> list[str]:
    """Jobs by name, with their share of the work. A long list is grouped by kind and dataset instead."""
    by_name = len({node.info.name for node in todo}) <= MOST_NAMES
    groups = defaultdict(list)
    for node in todo:
        info = node.info
        groups[info.name if by_name else f"{info.kind} {info.tags.get('dataset', '')}".strip()].append(node.cost)
    total = sum(node.cost for node in todo) or 1
    return [
        f"  {len(costs):>4} x {name} ({sum(costs) / total:.0%} of the work)" for name, costs in sorted(groups.items())
    ]


def _estimates(todo: list[Node], done: Mapping[str, Result]) -> list[str]:
    cost, chain = sum(node.cost for node in todo), _longest_chain(todo)
    chain_cost, cores = sum(node.cost for node in chain), os.cpu_count() or 1
    paces = {
        f"one GPU, assuming {GPU_GFLOPS / 1000:g} TFLOP/s": Pace.of(0, 1),
        f"these {cores} CPU cores, assuming {CPU_CORE_GFLOPS:g} GFLOP/s each": Pace.of(cores, 0),
    }
    for device in sorted({result.manifest.device for result in done.values()}):
        manifests = [result.manifest for result in done.values() if result.manifest.device == device]
        rate = sum(manifest.cost for manifest in manifests) / sum(manifest.seconds for manifest in manifests)
        paces[f"one worker on {device}, at the {rate:,.0f} GFLOP/s of {len(manifests)} stored jobs"] = Pace(rate)
    lines = ["Estimates"]
    for where, pace in paces.items():
        total, longest = pace.seconds(cost, len(todo)), pace.seconds(chain_cost, len(chain))
        lines.append(f"  {duration(total)} on {where} (longest chain {duration(longest)})")
    return [
        *lines,
        f"  {sum(node.job.megabytes() for node in todo) / 1000:,.2f} GB in the store, besides the decoded images",
        f"  They rest on {cost:,.0f} GFLOP, counted from network sizes, official dataset sizes and step counts,",
        f"  and {SECONDS_PER_JOB:g} s a job. Expect them to be off by a factor of two or three.",
        "",
        "Longest chain",
        *(f"  {node.cost / chain_cost:>4.0%}  {node.info.name}" for node in chain),
    ]


def _longest_chain(nodes: list[Node]) -> list[Node]:
    costs = chain_costs(nodes)
    chain, options = [], nodes
    while options:
        chain.append(max(options, key=costs.__getitem__))
        options = [node for node in nodes if chain[-1] in node.parents]
    return chain

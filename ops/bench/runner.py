"""Running a case, and laying out its results."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import torch

from harness.engine.device import device_name, reset_torch
from ops.bench.case import Bench

Row = dict[str, Any]


def measure(name: str, bench: Bench) -> Iterator[Row]:
    """A row per size. The peer runs in the same process, with the same threads, allocator and cuDNN autotuning."""
    case = importlib.import_module(f"ops.bench.cases.{name}")
    reset_torch(0, threads := torch.get_num_threads())
    torch.backends.cudnn.allow_tf32 = True  # PyTorch's default, which peers run with. Our attacks turn it off inside.
    for found in case.run(bench):
        row = {"case": name, "device": bench.device.type, "hardware": device_name(bench.device), "threads": threads}
        row |= asdict(found) | {"goal": case.GOALS[bench.device.type]}
        row["ratio"] = found.peer_seconds / found.seconds if found.as_good else None
        if found.expert_seconds is not None:
            row["expert_ratio"] = found.expert_seconds / found.seconds if found.as_good else None
        yield row


def table(rows: Sequence[Row]) -> str:
    """The rows for people, with each one's check below."""
    lines = [("case", "size", "peer", "peer s", "ours s", "ratio", "goal", "vs expert", "set-up s")]
    for row in rows:
        ratio = f"{row['ratio']:.2f}x" if row["as_good"] else "WORSE RESULT"
        expert = f"{row['expert_ratio']:.2f}x" if row.get("expert_ratio") else ""
        times = f"{row['peer_seconds']:.2f}", f"{row['seconds']:.2f}"
        lines.append(
            (
                row["case"],
                row["size"],
                row["peer"],
                *times,
                ratio,
                f"{row['goal']}x",
                expert,
                f"{row['compile_seconds']:.1f}",
            )
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    grid = ["  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip() for line in lines]
    notes = [f"{row['case']}, {row['size']}: {row['check']}. {row['note']}".rstrip() for row in rows]
    return "\n".join([f"{rows[0]['hardware']}, {rows[0]['threads']} threads", "", *grid, "", *notes])

"""The AIDER grid on a standard model."""

from functools import partial

from ops.bench import grid

GOALS = {"cpu": 100, "cuda": 150}
run = partial(grid.measure, robust=False)

"""The AIDER grid on a model that keeps 25% or more at 4/255."""

from functools import partial

from ops.bench import grid

GOALS = {"cpu": 15, "cuda": 25}
run = partial(grid.measure, robust=True)

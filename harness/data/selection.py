"""Some images of one or more splits, without copying them into memory."""

from collections.abc import Sequence

import numpy as np


class Selection:
    """The arrays end to end, or the chosen `rows` of that. Only a slice that is asked for is read."""

    def __init__(self, arrays: Sequence[np.ndarray], rows: np.ndarray | None = None) -> None:
        self._arrays, self._starts = arrays, np.cumsum([0, *map(len, arrays)])
        self._rows = np.arange(self._starts[-1]) if rows is None else rows
        self.shape = len(self._rows), *arrays[0].shape[1:]

    def take(self, rows: np.ndarray) -> "Selection":
        return Selection(self._arrays, self._rows[rows])

    def __getitem__(self, part: slice) -> np.ndarray:
        rows = self._rows[part]
        found = np.empty((len(rows), *self.shape[1:]), self._arrays[0].dtype)
        for array, start in zip(self._arrays, self._starts, strict=False):
            inside = (start <= rows) & (rows < start + len(array))
            found[inside] = array[rows[inside] - start]
        return found

"""Datasets: readers, splits, downloads, the decoded cache and generated scenes."""

from harness.data.cache import Dataset, Split
from harness.data.catalog import BUILTINS, FORMATS
from harness.data.config import Data, forget
from harness.data.samples import SPLITS, Box, Sample

__all__ = ["BUILTINS", "FORMATS", "SPLITS", "Box", "Data", "Dataset", "Sample", "Split", "forget"]

"""Per-image outcomes of a classifier: the one source of every classification metric."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

NO_TARGET = -1

CLASSIFICATION = pa.schema(
    [
        ("attack", pa.string()),  # An attack key, or `clean`.
        ("image", pa.string()),  # The image's id in its dataset.
        ("label", pa.int32()),
        ("prediction", pa.int32()),  # Under an iterative attack, the first wrong one.
        ("target", pa.int32()),  # NO_TARGET, or the attack's class; its images are left out of `ata` and `asr`.
        ("dead_gradient", pa.bool_()),  # The input gradient was all zero or not finite, in float32 too.
    ]
)


def classification_records(
    classes: Sequence[str], images: Sequence[str], labels: ArrayLike, outcomes: Mapping[str, Mapping[str, ArrayLike]]
) -> pa.Table:
    """One row per attack and image. An outcome holds `prediction`, and may hold `target` and `dead_gradient`."""
    blocks = []
    for attack, outcome in outcomes.items():
        columns = {"target": NO_TARGET, "dead_gradient": False, "label": labels, **outcome}
        arrays = {name: np.broadcast_to(np.asarray(value), len(images)) for name, value in columns.items()}
        blocks.append(pa.table({"attack": [attack] * len(images), "image": list(images), **arrays}, CLASSIFICATION))
    return pa.concat_tables(blocks).replace_schema_metadata({"classes": json.dumps(list(classes))})


def class_names(records: pa.Table) -> list[str]:
    names: list[str] = json.loads(records.schema.metadata[b"classes"])
    return names

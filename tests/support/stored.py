"""Stores filled by hand, for testing what is computed from them."""

import hashlib
import io
import json
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from harness.results.layout import RECORDS, JobInfo, Manifest, StoredCell, StoredScore, StoredTable
from harness.results.records import classification_records

CLASSES = ["beach", "forest", "harbor", "river"]
AWKWARD = ["<b>&_%", "=1+1", "[a]|$x^$ \\ </script><b>\x1b[2J\nε"]


def info(job, seed=0, parents=(), **tags):
    config = {"lr": 0.001, "attack": {"eps": 8 / 255}}
    return JobInfo(id=job, kind="Toy", name=f"job {job}", seed=seed, parents=list(parents), tags=tags, config=config)


def put(store, job, records=None, files=None, **fields):
    """Store a finished job, given as a `JobInfo` or an id. `files` holds bytes, tables or what JSON can hold."""
    job = info(job) if isinstance(job, str) else job
    attempt = uuid.uuid4().hex[:8]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {**(files or {}), **({} if records is None else {RECORDS: records})}.items():
            path = Path(folder, name)
            path.parent.mkdir(exist_ok=True)
            if isinstance(content, pa.Table):
                pq.write_table(content, path)
            else:
                path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        stored = store.upload(job.id, attempt, Path(folder))
    digest = hashlib.sha256(repr(stored).encode()).hexdigest()
    defaults = {"started": 1.7e9, "seconds": 2.0, "device": "cpu", "dtype": "float32", "shared_device": False}
    store.retract(job.id)
    return store.commit(
        Manifest(job=job, attempt=attempt, files=stored, parents={}, digest=digest, **defaults | fields)
    )


def scoring(n=200, classes=CLASSES, **percents):
    """Records in which the first images are right, as many as each attack key's percentage says."""
    labels = np.arange(n) % len(classes)
    wrong = (labels + 1) % len(classes)
    outcomes = {
        key: {"prediction": np.where(np.arange(n) < round(n * percent / 100), labels, wrong)}
        for key, percent in percents.items()
    }
    return classification_records(classes, [f"image{index}" for index in range(n)], labels, outcomes)


def cell(jobs, metric="clean_acc", attacks=("clean",), row=None, published=None, caveats=(), **labels):
    score = StoredScore(jobs=jobs.split(), metric=metric, attacks=list(attacks), row=row)
    labels = {**labels, "metric": metric, **({"row": row} if row else {})}
    return StoredCell(labels=labels, scores=[score], published=published, caveats=list(caveats))


def table(cells, name="study", rows=("method",), columns=("metric",), title="A study", **fields):
    return StoredTable(name=name, title=title, profile="paper", rows=rows, columns=columns, cells=cells, **fields)


def picture(size=(64, 48)):
    output = io.BytesIO()
    Image.new("RGB", size, "teal").save(output, "png")
    return output.getvalue()


def scenes(random, count, classes=3, jitter=3.0):
    """The truth of some images, and a middling detector's output on them, with repeats and false alarms."""
    truth, found = [], []
    for _ in range(count):
        objects, alarms = random.integers(0, 6), random.integers(0, 5)
        corners = random.uniform(0, 200, (objects + alarms, 2))
        boxes = np.c_[corners, corners + random.uniform(20, 50, corners.shape)].astype(np.float32)
        labels = random.integers(0, classes, len(boxes))
        truth.append({"boxes": boxes[:objects], "labels": labels[:objects], "difficult": random.random(objects) < 0.15})
        seen = np.repeat(np.arange(len(boxes)), random.choice(3, len(boxes), p=[0.15, 0.7, 0.15]))
        moved = boxes[seen] + random.normal(0, jitter, (len(seen), 4))
        scores = random.random(len(seen)) * 0.7 + 0.3 * (seen < objects)
        found.append({"boxes": moved.astype(np.float32), "scores": scores.astype(np.float32), "labels": labels[seen]})
    return truth, found

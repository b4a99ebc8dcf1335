"""What a worker does between jobs, and how it gets its inputs. No Ray is started."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from PIL import Image
from ray import cloudpickle

from harness import weights
from harness.data import Data
from harness.errors import StoreError
from harness.graph import supplies, worker
from harness.graph.briefing import Briefing
from harness.graph.graph import Graph
from harness.graph.job import Job
from harness.graph.resources import Shape
from harness.graph.user_code import UserCode
from harness.results.store import Store
from harness.site import Site


class Hog(Job):
    """It leaves 40 MB in a cycle, or for good."""

    number: int
    leaks: bool = False

    def run(self, context):
        context.hoard = [np.ones(40 * 2**20, np.uint8), context]
        Kept.arrays.append(context.hoard[0] if self.leaks else weakref.ref(context.hoard[0]))


class Kept:
    arrays = None


@pytest.fixture
def run(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.files.write("mark", b"")
    shift = worker.Shift(Briefing(store, "mark", UserCode(), cloudpickle.dumps(Site()), {}))
    monkeypatch.setattr(Kept, "arrays", [])
    monkeypatch.setattr(worker, "GROWTH_BYTES", 100 * 2**20)

    def run_job(job):
        info = Graph(Site()).add(job, 0).info
        return shift.run(worker.Parcel(info, pickle.dumps((job, ())), Shape(1), False), lambda point: None)

    yield run_job
    gc.unfreeze()


def test_a_worker_s_memory_does_not_grow_with_its_jobs(run):
    for number in range(20):
        ended = run(Hog(number=number))
        assert (ended.failure, ended.spent, Kept.arrays[-1]()) == (None, False, None)


def test_a_worker_whose_jobs_leak_is_replaced(run):
    endings = (run(Hog(number=number, leaks=True)) for number in range(60))
    assert not next(endings).spent and next(ended for ended in endings if ended.spent).failure is None


def test_a_worker_that_sees_another_store_runs_nothing(run, tmp_path):
    (tmp_path / "mark").unlink()
    assert "does not see the store" in run(Hog(number=0)).fatal and not Kept.arrays


class Uses(Job):
    data: Data
    weights: str


def test_a_node_gets_data_and_weights_from_the_store(tmp_path, monkeypatch):
    for number in range(20):
        (folder := tmp_path / "here" / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"{number}.png")
    (tmp_path / "here" / "start.pt").write_bytes(b"weights" * 100)
    data = Data(name="photos", path=tmp_path / "here" / "photos", size=8)
    job, store = Uses(data=data, weights=str(tmp_path / "here" / "start.pt")), Store(tmp_path / "runs")
    monkeypatch.setattr(supplies, "PIECE_BYTES", 500)
    sent = supplies.Supplies.collect([Graph(Site()).add(job, 0)], Site(), store)
    sent.send(print)
    original = data.load(Site())

    (tmp_path / "here").rename(tmp_path / "gone")
    monkeypatch.setenv("AEROBUST_CACHE", str(tmp_path / "node"))
    site = cloudpickle.loads(cloudpickle.dumps(Site(copy_of=sent.copy_of)))
    fetched = data.load(site)
    assert fetched.folder.is_relative_to(tmp_path / "node") and data.classes(site) == ("a", "b")
    assert np.array_equal(fetched.train.images, original.train.images) and fetched.test.ids == original.test.ids

    piece = next(path for path in store.files.listing(f"inputs/{sent.items[job.weights].key}") if "." not in path)
    store.files.write(piece, b"rot")
    with pytest.raises(StoreError, match="damaged"):
        weights.locate(job.weights, site)
    (tmp_path / "gone").rename(tmp_path / "here")
    sent.send(print)
    file = weights.locate(job.weights, site)
    assert file.is_relative_to(tmp_path / "node") and (file.name, file.read_bytes()) == ("start.pt", b"weights" * 100)


class Backbone(weights.Pretrained):
    def imagenet(self):
        return "someone/backbone"


class Starts(Job):
    network: Backbone = Backbone()


def test_default_weights_reach_a_node_that_has_no_hub_cache(tmp_path, monkeypatch):
    (file := tmp_path / "model.safetensors").write_bytes(b"imagenet")
    with monkeypatch.context() as driver:
        driver.setattr("huggingface_hub.try_to_load_from_cache", lambda name, _: {"someone/backbone": str(file)}[name])
        sent = supplies.Supplies.collect([Graph(Site()).add(Starts(), 0)], Site(), Store(tmp_path / "runs"))
    sent.send(print)
    file.unlink()
    assert weights.locate(Backbone().source(), Site(copy_of=sent.copy_of)).read_bytes() == b"imagenet"

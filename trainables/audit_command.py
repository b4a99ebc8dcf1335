"""`python -m harness.evaluate`: from its options to an audit table, run in this process."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, Literal

import torch

from harness import weights as pretrained
from harness.data import BUILTINS, Data
from harness.data.folders import in_folder_order
from harness.data.samples import Listing
from harness.engine.normalize import IMAGENET_MEAN, IMAGENET_STD
from harness.errors import InputError, unknown
from harness.graph.execute import run_here
from harness.graph.graph import preflight
from harness.graph.loading import load_space
from harness.graph.plan import make_plan
from harness.results.lookup import find_model, is_job_name
from harness.results.showing import from_store, write_out
from harness.results.store import Result, Store
from harness.site import Site
from harness.space import Table
from trainables.audit import audit_table
from trainables.jobs import Existing, ModelJob, Stored
from trainables.models import outside
from trainables.models.classifier import MODEL

TABLE = "evaluate"
NORMALIZATIONS = {"imagenet": (IMAGENET_MEAN, IMAGENET_STD), "none": ((0, 0, 0), (1, 1, 1))}
_OR_A_CLASSIFIER = "For a classifier in a file, write FILE.py:FUNCTION."
_DRAW = ("per_class", "total", "split", "generated", "class_names", "bands", "scale")


def audit(options: Namespace) -> int:
    site = Site(options.data_root.expanduser().absolute(), options.download)
    with tempfile.TemporaryDirectory(prefix="aerobust-evaluate-") as scratch:
        store = Store(options.save or scratch)
        with redirect_stdout(sys.stderr):  # The user's code may print.
            plan = make_plan([_table(options, site)], site)
            preflight((node.job for node in plan.nodes), site)
            print(f"Auditing {options.model}. Robust models take longest; --images and --queries shorten it.")
            run_here(plan.nodes, store, site, torch.get_num_threads())
        store.write_table(plan.tables[0])
        write_out(from_store(store, [TABLE], options.format), options.format)
    return 0


def _table(options: Namespace, site: Site) -> Table:
    if options.space:
        load_space(options.space)
    store = Store(options.storage)
    stored = find_model(options.model, store) if is_job_name(options.model, store) else None
    if stored and any(getattr(options, name) for name in ("weights", "normalize", "mean", "std", "classes")):
        raise InputError("A stored job has its own weights, normalisation and classes. Drop those options.")
    if (stored and MODEL not in stored.manifest.files) or options.model.endswith(".py"):
        return _detector_table(options, site, stored)
    model = _stored(options, site, stored) if stored else _existing(options, site)
    return audit_table(
        TABLE,
        {options.model: model},
        options.eps,
        title=f"Audit on {model.training.data.name} at {model.training.data.size} px",
        steps=options.steps or 100,
        queries=options.queries,
        images=options.images,
    )


def _detector_table(options: Namespace, site: Site, stored: Result | None) -> Table:
    from detection import jobs, outside, tables
    from detection.jobs.train import DETECTOR

    if stored:
        if DETECTOR not in stored.manifest.files:
            raise InputError(f"Expected a classifier or a detector, but {options.model} is {stored.manifest.job.name}.")
        data = _data(options, site, options.size or stored.json(DETECTOR)["size"], "voc", stored)
        model: Any = jobs.StoredDetector(data=data, storage=stored.store.location, job=stored.manifest.job.id)
    else:
        if not options.weights:
            raise InputError(f"An mmdet config needs --weights. {_OR_A_CLASSIFIER}")
        if options.normalize or options.mean or options.std:
            raise InputError("A detector's normalisation is read from its config. Drop --normalize, --mean and --std.")
        try:
            outside.ssd_config(options.model)
        except InputError as error:
            raise InputError(f"{error} {_OR_A_CLASSIFIER}") from None
        classes = _classes(options, _data(options, site, 300, "voc"), site)
        size = outside.read_config(options.model, classes, options.size)["size"]
        data = _data(options, site, size, "voc")
        model = jobs.ExistingDetector(data=data, config=options.model, weights=options.weights, classes=classes)
    title = f"Audit on {data.name} at {data.size} px"
    steps = options.steps or 20
    return tables.audit_table(
        TABLE, {options.model: model}, options.eps, title=title, steps=steps, images=options.images
    )


def _classes(options: Namespace, data: Data, site: Site) -> tuple[str, ...] | None:
    if options.classes != ("sorted",):
        return options.classes
    if data.task == "detection" or data.generated:
        return tuple(sorted(data.classes(site)))
    if site.download and data.builtin:
        data.download(site)
    return in_folder_order(data.listing(site).samples)


def _stored(options: Namespace, site: Site, result: Result) -> ModelJob:
    data = _data(options, site, options.size or result.json(MODEL)["size"], "imagefolder", result)
    return Stored(data=data, storage=result.store.location, job=result.manifest.job.id)


def _existing(options: Namespace, site: Site) -> ModelJob:
    if Path(options.model).is_file():
        raise InputError(
            f"MODEL names a network, but {options.model} is a file. For weights, write ARCHITECTURE --weights FILE. "
            "For anything else, write FILE.py:FUNCTION, with a function that loads and returns the network."
        )
    if "/" in options.model and ":" not in options.model:
        raise unknown(f"table in {options.storage}:", options.model.split("/")[0], Store(options.storage).table_names())
    if bool(options.mean) != bool(options.std) or (options.mean and options.normalize):
        raise InputError("Give either --normalize, or both --mean and --std.")
    mean, std = NORMALIZATIONS.get(options.normalize, (options.mean, options.std))
    stated = outside.stated_in(pretrained.locate(options.weights, site)) if options.weights else {}
    if not (size := options.size or stated.get("size")):
        raise InputError(
            "The weights do not say what size of image the model was trained on. Give it, as in --size 224."
        )
    data = _data(options, site, size, "imagefolder")
    classes = _classes(options, data, site)
    arch = outside.imported(options.model) if ":" in options.model else options.model
    return Existing(data=data, arch=arch, weights=options.weights, mean=mean, std=std, classes=classes)


def _data(
    options: Namespace,
    site: Site,
    size: int,
    usual_format: Literal["imagefolder", "voc"],
    trained: Result | None = None,
) -> Data:
    """The data to score: never a model's own training images, and otherwise as many as there are."""
    settings = {"size": size, "bands": options.bands, "scale": options.scale}
    built_in = options.data in BUILTINS and not options.data_format
    if built_in:
        data = Data(name=options.data, **settings)
    elif Path(options.data).expanduser().is_dir():
        folder = Path(options.data).expanduser().resolve()
        data = Data(name=folder.name, path=str(folder), format=options.data_format or usual_format, **settings)
    else:
        raise InputError(f"There is no folder {options.data}. {unknown('dataset', options.data, BUILTINS)}")
    for used in _datasets_of(trained) if trained else ():
        with suppress(InputError):  # Its settings may not even suit this data.
            same_draw = data.replace(**{name: used[name] for name in _DRAW})
            if (built_in and used["name"] == data.name) or same_draw.fingerprint(site) == used["content"]:
                return same_draw
    if built_in:
        return data
    splits = {sample.split for sample in data.listing(site).samples}
    if "train" in splits and splits & {"val", "test"}:
        return data
    return (_TestSplit if "test" in splits else Data)(**dict(data.replace(split=(0, 0, 1))))


class _TestSplit(Data):
    """Of a folder that has a test split but none to train on."""

    def listing(self, site: Site) -> Listing:
        listing = super().listing(site)
        listing.samples = [sample for sample in listing.samples if sample.split == "test"]
        return listing


def _datasets_of(result: Result) -> Iterator[dict[str, Any]]:
    """The settings of the data that a stored job names, or else that its parents do."""
    if isinstance(used := result.manifest.job.config.get("data"), dict):
        yield used
    else:
        for parent in result.store.results(result.manifest.job.parents).values():
            yield from _datasets_of(parent)

import json
import zlib

import numpy as np
import pytest
from PIL import Image

from harness.data import forget
from harness.data.__main__ import main
from harness.site import Site


class Maker:
    """Writes tiny datasets in real layouts."""

    def image(self, path, size=(16, 16), seed=None):
        """A picture whose pixels depend on the seed, or else on the last two parts of its path."""
        path.parent.mkdir(parents=True, exist_ok=True)
        seed = zlib.crc32("/".join(path.parts[-2:]).encode()) if seed is None else seed
        pixels = np.random.RandomState(seed).randint(0, 256, (size[1], size[0], 3), np.uint8)
        Image.fromarray(pixels).save(path)
        return path

    def classes(self, root, counts, suffix="png"):
        for label, count in counts.items():
            for index in range(count):
                self.image(root / label / f"{root.name}_{index}.{suffix}")
        return root

    def text(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def xml(self, path, objects, size=(40, 20), extra=""):
        """VOC XML. An object is a name and xmin, ymin, xmax, ymax as VOC writes them."""
        body = "".join(
            f"<object><name>{name}</name>{extra}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
            f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
            for name, a, b, c, d in objects
        )
        header = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return self.text(path, f"<annotation>\n{header}\n{body}</annotation>\n")

    def voc(self, root, lists, name="ship", images="JPEGImages", annotations="Annotations"):
        for split, ids in lists.items():
            self.text(root / "ImageSets/Main" / f"{split}.txt", "".join(f"{one}\n" for one in ids))
            for one in ids:
                self.image(root / images / f"{one}.jpg", (40, 20))
                self.xml(root / annotations / f"{one}.xml", [(name, 11, 6, 30, 15)])
        return root


@pytest.fixture
def make():
    return Maker()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture(autouse=True)
def fresh_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AEROBUST_CACHE", str(tmp_path_factory.mktemp("cache")))
    forget()


@pytest.fixture
def check(capsys):
    """`data check --json`, in this process."""

    def run(*arguments):
        forget()
        capsys.readouterr()
        assert main(["check", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run

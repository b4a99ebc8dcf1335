import dataclasses
import hashlib
import io
import random
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness.data import BUILTINS, Data, archives
from harness.data.__main__ import main
from harness.data.download import Archive, fetch
from harness.errors import InputError
from harness.site import Site

PAYLOAD = random.Random(0).randbytes(5000)


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        if self.path not in server.files:
            return self.send_error(404)
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and server.resumes else 0
        body = server.files[self.path][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.ranges, server.cuts, server.resumes = {}, [], [], True

        def offer(content):
            server.files["/a.zip"] = content
            return Archive(f"http://127.0.0.1:{server.server_port}/a.zip", hashlib.md5(content).hexdigest())

        server.offer = offer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_nothing_is_downloaded_unasked_or_twice(server, make, tmp_path, monkeypatch):
    source = make.classes(tmp_path / "source", {"Forest": 5, "River": 5})
    archive = server.offer(zipped({f"2750/{f.relative_to(source)}": f.read_bytes() for f in source.glob("*/*")}))
    monkeypatch.setitem(BUILTINS, "eurosat", dataclasses.replace(BUILTINS["eurosat"], archives=(archive,)))
    data, root = Data(name="eurosat", size=8), tmp_path / "data"
    for call in (lambda: data.check(Site(root)), lambda: data.fingerprint(Site(root, download=True))):
        with pytest.raises(InputError, match="missing"):
            call()
    assert not server.ranges
    data.check(Site(root, download=True))
    assert len(data.load(Site(root)).train) == 6
    assert main(["fetch", "eurosat", "--data-root", str(root)]) == 0
    assert len(server.ranges) == 1
    assert main(["fetch", "eurosat", "--data-root", str(tmp_path / "other")]) == 0
    assert data.fingerprint(Site(tmp_path / "other")) == data.fingerprint(Site(root))


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_goes_on(server, tmp_path, resumes):
    archive = server.offer(zipped({"file": PAYLOAD}))
    server.cuts, server.resumes = [1000, 1000, 1000], resumes
    with pytest.raises(InputError, match="again to resume"):
        fetch([archive], tmp_path / "set")
    assert not (tmp_path / "set").exists()
    fetch([archive], tmp_path / "set")
    assert server.ranges[-1] == ("bytes=3000-" if resumes else "bytes=1000-")
    assert (tmp_path / "set/file").read_bytes() == PAYLOAD


def test_a_wrong_checksum_leaves_nothing_to_reuse(server, tmp_path):
    archive = server.offer(zipped({"file": PAYLOAD}))
    server.offer(zipped({"file": b"other"}))
    with pytest.raises(InputError, match="MD5"):
        fetch([archive], tmp_path / "set")
    server.offer(server.files["/a.zip"][:20])
    with pytest.raises(InputError, match="damaged"):
        fetch([archive._replace(md5=None)], tmp_path / "set")
    fetch([server.offer(zipped({"file": PAYLOAD}))], tmp_path / "set")
    assert (tmp_path / "set/file").read_bytes() == PAYLOAD


def test_an_archive_with_two_names(server, tmp_path):
    archive = server.offer(zipped({"file": PAYLOAD}))
    moved = archive._replace(url=archive.url.replace("a.zip", "gone.zip"))
    with pytest.raises(InputError, match="404"):
        fetch([moved], tmp_path / "set")
    fetch([moved._replace(other_url=archive.url, folder="Val")], tmp_path / "set")
    assert (tmp_path / "set/Val/file").exists()


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "C:/out", "{root}/out"])
def test_an_archive_cannot_write_outside(tmp_path, name):
    (tmp_path / "a.zip").write_bytes(zipped({"fine": b"1", name.format(root=tmp_path): b"1"}))
    with pytest.raises(InputError, match="outside"):
        archives.unpack(tmp_path / "a.zip", tmp_path / "set")
    assert [file.name for file in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_a_tar_holds_plain_files_only(tmp_path, kind):
    entry = tarfile.TarInfo("a/b")
    entry.type, entry.linkname = kind, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(entry)
    if kind == tarfile.REGTYPE:
        archives.unpack(tmp_path / "a.tar", tmp_path / "set")
        assert (tmp_path / "set/a/b").is_file()
    else:
        with pytest.raises(InputError, match="link or a device"):
            archives.unpack(tmp_path / "a.tar", tmp_path / "set")


def test_expansion_and_file_count_are_limited(tmp_path, monkeypatch):
    (tmp_path / "a.zip").write_bytes(zipped({"zeros": bytes(2**24 + 1)}))
    with pytest.raises(InputError, match="100 times"):
        archives.unpack(tmp_path / "a.zip", tmp_path / "set")
    monkeypatch.setattr(archives, "MAX_FILES", 2)
    (tmp_path / "a.zip").write_bytes(zipped(dict.fromkeys("abc", b"")))
    with pytest.raises(InputError, match="limit of 2 files"):
        archives.unpack(tmp_path / "a.zip", tmp_path / "set")


def test_odd_zips_are_refused(tmp_path):
    file = tmp_path / "a.zip"
    file.write_bytes(zipped({"caf\u00e9": b"1"}).replace("caf\u00e9".encode(), b"caf\xff\xff"))
    with pytest.raises(InputError, match="damaged"):
        archives.unpack(file, tmp_path / "set")
    for kind in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with zipfile.ZipFile(file, "w", kind) as archive:
            archive.writestr("a", b"1")
        with pytest.raises(InputError, match="unusual way"):
            archives.unpack(file, tmp_path / "set")

"""`python -m harness.data check` and `python -m harness.data fetch`."""

import argparse
import dataclasses
import json
import sys
import warnings
from pathlib import Path

from PIL import Image

from harness.arguments import items
from harness.data import BUILTINS, FORMATS, Data
from harness.data.report import draw_sheet, examine
from harness.errors import InputError, run_command, unknown
from harness.site import Site


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m harness.data", description="Check or download a dataset.")
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help="read every file; count images, classes and splits; warn of faults")
    check.add_argument("name", metavar="NAME_OR_FORMAT", help=f"one of {', '.join([*BUILTINS, *FORMATS])}")
    check.add_argument("path", metavar="PATH", nargs="?", help="its folder (default: NAME below the data root)")
    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.add_argument("--sheet", type=Path, metavar="FILE", help="draw sample images and their boxes to a picture")
    check.add_argument("--classes", type=items, metavar="A,B,...", help="your classes; any other is an error")
    check.add_argument("--bands", type=items, metavar="R,G,B", help="the bands of a multi-band TIFF, counted from 1")
    check.add_argument("--scale", type=float, metavar="VALUE", help="the value that is white, if images are not 8-bit")
    fetch = commands.add_parser("fetch", help="download a built-in dataset, unless it is there")
    fetchable = [name for name, dataset in BUILTINS.items() if dataset.archives]
    fetch.add_argument("name", metavar="NAME", help=f"one of {', '.join(fetchable)}")
    for command in (check, fetch):
        command.add_argument("--data-root", type=Path, default=Site().data_root, metavar="DIR", help="default: data")
    return parser


def _check(options: argparse.Namespace, site: Site) -> None:
    name, own = options.name, options.name in FORMATS
    if not own and name not in BUILTINS:
        raise unknown("dataset or format", name, [*BUILTINS, *FORMATS])
    if own and not options.path:
        raise InputError(f"Give the dataset's folder: python -m harness.data check {name} PATH")
    data = Data(
        name=Path(options.path).resolve().name or name if own else name,
        format=name if own else None,
        path=options.path,
        class_names=options.classes,
        bands=options.bands,
        scale=options.scale,
    )
    report = examine(data, site)
    if options.sheet and report.images:
        draw_sheet(data.plan(site), options.sheet)
    elif options.sheet:
        print("There are no images to draw a sheet of.", file=sys.stderr)
    text = json.dumps(dataclasses.asdict(report)) if options.json else str(report)
    print(text.encode(errors="backslashreplace").decode())  # File names need not be valid text.


def _fetch(name: str, site: Site) -> None:
    if name not in BUILTINS:
        raise unknown("dataset", name, BUILTINS)
    data = Data(name=name)
    data.download(site)
    print(f"{name} is generated, so there is nothing to fetch." if data.generated else data.folder(site))


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower, and says more.
    if options.command == "check":
        _check(options, Site(options.data_root))
    else:
        _fetch(options.name, Site(options.data_root))
    return 0


if __name__ == "__main__":
    run_command(main)

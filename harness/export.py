"""Write a trained classifier so that plain PyTorch loads it, with its normalisation and class names."""

import argparse
from pathlib import Path

from harness.errors import run_command


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m harness.export", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="TABLE/METHOD, such as demo_pgd/PGD, or a job's id")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder")
    parser.add_argument("--storage", default="runs", metavar="DIR_OR_URI", help="the result store (runs)")
    parser.add_argument("--space", metavar="FILE", help="the space that defines the network, if it is your own")
    options = parser.parse_args()

    from harness.graph.loading import load_space
    from harness.results.lookup import find_model
    from harness.results.store import Store

    result = find_model(options.model, Store(options.storage))
    if options.space:
        load_space(options.space)

    from trainables.export import export

    print(*export(result, options.folder), sep="\n")
    return 0


if __name__ == "__main__":
    run_command(main)

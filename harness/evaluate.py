"""Audit an existing classifier or SSD detector. It needs no Ray and no search space."""

import argparse
from pathlib import Path

from harness.arguments import items, pixels, positive
from harness.errors import run_command

MODELS = """MODEL is one of:
  resnet50, torchvision.vgg16   a timm or torchvision name, with --weights
  my_module:build, net.py:build a function that returns the network
  quick_pgd/PGD, 3fa9c1...      a stored job: TABLE/METHOD, or its id
  ssd300.py                     an mmdet SSD config, with --weights"""


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m harness.evaluate",
        description=__doc__,
        epilog=MODELS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", metavar="MODEL")
    add = parser.add_argument_group("the model").add_argument
    add("--weights", metavar="FILE", help="safetensors, or a state dict that loads with weights_only")
    add("--normalize", choices=["imagenet", "none"], help="how the network expects images in [0, 1] to be normalised")
    add("--mean", type=float, nargs=3, metavar="X", help="instead of --normalize")
    add("--std", type=float, nargs=3, metavar="X")
    add(
        "--classes",
        type=items,
        metavar="A,B,...",
        help="the class of each logit, or `sorted` for the folder names in order",
    )
    add(
        "--size", type=positive, metavar="PX", help="the input's side in training, unless the weights or the job say it"
    )
    add("--storage", default="runs", metavar="DIR_OR_URI", help="where a stored job is (runs)")
    add("--space", metavar="FILE", help="the space that defines a stored job's network, if it is your own")
    add = parser.add_argument_group("the data").add_argument
    add("--data", required=True, metavar="NAME_OR_PATH", help="its test split is scored, or all of a folder with none")
    add("--data-format", choices=["imagefolder", "voc", "coco", "yolo"], help="of a folder (imagefolder, or voc)")
    add("--data-root", type=Path, default=Path("data"), metavar="DIR", help="holds the built-in datasets (data)")
    add("--bands", type=items, metavar="R,G,B", help="of a multi-band image: red, green and blue, from 1")
    add("--scale", type=float, metavar="X", help="the value that is white, in images that are not 8-bit")
    add("--images", type=positive, default=1000, metavar="N", help="score at most this many (1000)")
    add("--download", action="store_true", help="fetch a missing built-in dataset, or weights named on the hub")
    add = parser.add_argument_group("the audit").add_argument
    add("--eps", type=pixels, default=8 / 255, help="the l-infinity budget (8/255)")
    add("--steps", type=positive, metavar="N", help="of APGD (100), or of a detector's PGD (20)")
    add("--queries", type=positive, default=1000, metavar="N", help="of the black-box Square attack (1000)")
    add("--format", choices=["text", "md", "csv", "latex", "html"], default="text", help="of the output (text)")
    add("--save", metavar="DIR_OR_URI", help="keep the per-image records in this store, and reuse those there")
    return parser


def main() -> int:
    options = parser().parse_args()

    from trainables.audit_command import audit

    return audit(options)


if __name__ == "__main__":
    run_command(main)

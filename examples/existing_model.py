"""Attack a finished model from Python, with no Ray: python examples/existing_model.py FOLDER

FOLDER comes from `python -m harness.export demo_pgd/PGD FOLDER`. Loading it takes only PyTorch.
"""

import json
import sys

import torch

from harness.data import Data
from harness.site import Site
from trainables import PGD, evaluate

extras = {"classes.json": ""}
model = torch.export.load(f"{sys.argv[1]}/model.pt2", extra_files=extras).module()
print("classes:", json.loads(extras["classes.json"]))

test = Data(name="scenes", size=32, per_class=300).load(Site()).test
attacks = [PGD(eps=eps / 255, step_size=0.004, steps=20) for eps in (0, 4, 8)]
for attack, result in zip(attacks, evaluate(model, test.images, test.labels, attacks), strict=True):
    print(f"{attack.label}: {result.accuracy:.1%}")

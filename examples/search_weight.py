"""Search the weight of the defence in own_defence.py: python -m harness.sweep examples/search_weight.py"""

from own_defence import cheap, models, strong
from ray import tune

from trainables.jobs import Search
from trainables.tables import accuracy_table

searched = Search(base=models["Mine"], space={"method.weight": tune.loguniform(0.01, 10)}, attack=cheap, samples=6)
tables = [accuracy_table("search_weight", {**models, "Mine, searched": searched}, [strong])]

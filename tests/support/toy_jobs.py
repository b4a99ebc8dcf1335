"""Jobs that do next to nothing, for testing the harness alone."""

from harness.graph.job import Job
from harness.space import Cell, Score, Table


class Add(Job):
    """Its total is its amount plus its inputs' totals."""

    amount: float
    inputs: tuple[Job, ...] = ()
    weight: float = 1.0

    def cost(self):
        return self.weight

    def run(self, context):
        total = self.amount + sum(context.parent(job).json("total.json") for job in self.inputs)
        context.log({"step": 1, "total": total})
        context.save_json("total.json", total)
        context.summary["total"] = total


def totals(name, jobs, **options):
    cells = [Cell({"method": method}, Score(job, "total")) for method, job in jobs.items()]
    return Table(name, name, ["method"], ["metric"], cells, **options)

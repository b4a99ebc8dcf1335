import random

import pytest

from commands import run_job
from harness.errors import InputError
from harness.graph.execute import failure_of, run_here
from harness.graph.frontier import Frontier
from harness.graph.graph import Graph, stored
from harness.graph.loading import select
from harness.graph.plan import make_plan, merged
from harness.results.store import DamagedError, Store, table_jobs
from harness.site import Site
from harness.space import Cell, Score, Table
from toy_jobs import Add, totals


def nodes_of(*jobs, seed=0):
    graph = Graph(Site())
    for job in jobs:
        graph.add(job, seed)
    return list(graph.nodes.values())


def test_equal_jobs_merge_and_ids_follow_settings_seeds_and_parents():
    def chain(first):
        return Add(amount=5, inputs=(Add(amount=first),))

    def ids(*jobs, seed=0):
        return {node.id for node in nodes_of(*jobs, seed=seed)}

    assert len(ids(chain(1), chain(1), Add(amount=1))) == 2
    assert not ids(chain(1)) & ids(chain(2))
    assert not ids(chain(1)) & ids(chain(1), seed=1)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_graph_runs_parents_first_and_a_failure_blocks_only_its_dependants(seed):
    draw, jobs = random.Random(seed), []
    for amount in range(30):
        jobs.append(Add(amount=amount, inputs=tuple(draw.sample(jobs, min(len(jobs), draw.randint(0, 2))))))
    nodes = nodes_of(*jobs)
    broken, frontier = draw.choice(nodes), Frontier(nodes)
    tainted = {broken}
    for node in nodes:
        if tainted & set(node.parents):
            tainted.add(node)
    while node := frontier.take():
        assert frontier.done.issuperset(node.parents)
        frontier.fail(node, failure_of(node.info, ValueError())) if node is broken else frontier.finish(node)
    assert (frontier.blocked, frontier.done, frontier.unsettled) == (tainted - {broken}, set(nodes) - tainted, 0)


def test_the_longest_chain_starts_first():
    head = Add(amount=1, weight=1)
    frontier = Frontier(nodes_of(Add(amount=2, weight=5), Add(amount=3, inputs=(head,), weight=9)))
    assert frontier.take().job == head


@pytest.mark.parametrize("damage", ["delete", "truncate", "same size", "manifest"])
def test_a_damaged_job_is_redone_with_its_children(tmp_path, damage):
    nodes, store = nodes_of(Add(amount=2, inputs=(Add(amount=1),)), Add(amount=7)), Store(tmp_path)
    parent = run_here(nodes, store, Site(), 1)[nodes[0].id]
    file = tmp_path / parent.path("total.json")
    if damage == "delete":
        file.unlink()
    elif damage == "manifest":
        (file.parents[1] / "manifest.json").write_text('{"format": 1, "job"')
    else:
        file.write_text("1" if damage == "truncate" else "9.0")
        with pytest.raises(DamagedError):
            parent.json("total.json")
    assert list(stored(nodes, store)) == [nodes[2].id]
    assert run_here(nodes, store, Site(), 1)[nodes[1].id].json("total.json") == 3
    assert len(stored(nodes, store)) == 3


def test_the_first_of_two_attempts_stands(tmp_path):
    first = run_job(Add(amount=1), tmp_path)
    late = first.manifest.model_copy(update={"attempt": "late", "digest": "other"})
    assert first.store.commit(late).manifest == first.manifest == first.store.result(late.job.id).manifest


def test_a_store_from_a_later_version_is_refused(tmp_path):
    result = run_job(Add(amount=1), tmp_path)
    manifest = tmp_path / "jobs" / result.manifest.job.id / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format":1', '"format":2'))
    with pytest.raises(InputError, match="Upgrade"):
        Store(tmp_path).result(result.manifest.job.id)


def sourced_table(shift=0):
    places = [("ucm", ""), ("ucm", "eurosat"), ("ucm", "patternnet"), ("aid", "eurosat")]
    cells = [
        Cell({"dataset": d, "source": s}, Score(Add(amount=n + shift), "total")) for n, (d, s) in enumerate(places)
    ]
    return Table("transfer", "", ["dataset", "source"], ["metric"], cells)


def test_where_keeps_matching_cells_and_those_without_the_axis():
    tables = [sourced_table(), totals("other", {"a": Add(amount=1)})]
    chosen = select(tables, [], ["dataset=UCM", "source=eurosat"])
    assert [cell.score.job.amount for cell in chosen["transfer"]] == [0, 1]
    assert list(chosen) == ["transfer"]
    for only, where, hint in [
        (["transfr"], [], "transfer"),
        ([], ["datset=ucm"], "dataset"),
        ([], ["dataset=ucn"], "ucm"),
    ]:
        with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
            select(tables, only, where)


def test_running_a_table_in_parts_loses_no_cell():
    first, second = (make_plan([sourced_table()], Site(), where=[f"dataset={name}"]) for name in ("aid", "ucm"))
    whole = merged(second.tables[0], first.tables[0], second.layouts["transfer"])
    assert whole.cells == make_plan([sourced_table()], Site()).tables[0].cells


def test_a_part_run_after_an_edit_drops_the_cells_that_are_stale():
    first, second = make_plan([sourced_table()], Site()), make_plan([sourced_table(9)], Site(), where=["dataset=aid"])
    assert merged(second.tables[0], first.tables[0], second.layouts["transfer"]).cells == second.tables[0].cells


def test_running_fewer_seeds_keeps_the_others_from_cleaning():
    three, one = (make_plan([sourced_table()], Site(), seeds=seeds) for seeds in (3, 1))
    table = three.tables[0]
    for _ in range(2):
        table = merged(one.tables[0], table, one.layouts["transfer"])
        assert (table.cells, table_jobs(table)) == (one.tables[0].cells, {node.id for node in three.nodes})


def test_a_summary_that_is_not_a_number_leaves_the_job_readable(tmp_path):
    class Undefined(Add):
        def run(self, context):
            context.summary |= {"total": float("nan"), "other": 1}

    result = run_job(Undefined(amount=1), tmp_path)
    assert Store(tmp_path).result(result.manifest.job.id).manifest.summary == {"other": 1}


def test_too_many_jobs_are_refused_before_any_is_planned():
    with pytest.raises(InputError, match="at most 100,000 jobs"):
        make_plan([totals("many", {"a": Add(amount=1)})], Site(), seeds=10**9)

from harness.graph.plan import make_plan
from harness.site import Site
from search_spaces import aider


def test_the_five_tables_need_42_trainings_per_seed_and_no_data(tmp_path):
    plan = make_plan(aider.paper, Site(tmp_path), dry_run=True)
    assert sum(len(table.cells) for table in plan.tables) == 148
    assert sum(node.job.trains_model for node in plan.nodes) == 3 * 42
    assert [data.name for data in plan.missing] == ["aiderv2"]


def test_published_fractions_become_percent_but_counts_do_not():
    published = {(cell.axes["row"], cell.axes["metric"]): cell.published for cell in aider.paper[0].cells}
    assert (published["Fire", "precision"], published["Fire", "support"]) == (84, 100)

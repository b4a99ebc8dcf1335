import subprocess
import sys

from commands import ROOT
from harness.graph.graph import Graph
from harness.site import Site
from search_spaces import maconv, ships, ships_cpu
from search_spaces.published import values


def jobs(tables):
    graph = Graph(Site(), tolerant=True)
    for table in tables:
        for job in (*table.figures, *(score.job for cell in table.cells for score in cell.scores)):
            graph.add(job, 0)
    return {node.job for node in graph.nodes.values()}


def test_every_printed_cell_has_its_place():
    assert sum(len(table.cells) for table in maconv.paper) == 142
    for table in maconv.paper:
        assert sorted(cell.published for cell in table.cells) == sorted(values(table.name)[1].values())


def test_the_tables_share_25_trainings_and_the_audit_adds_little():
    study = jobs(maconv.paper)
    audit = jobs([maconv.audit]) - study
    assert sum(job.trains_model for job in study) == 25
    assert not any(job.trains_model for job in audit)
    assert sum(job.cost() for job in audit) < sum(job.cost() for job in study if not job.trains_model)


def test_the_worst_case_stays_within_one_threat_model():
    worst = [cell for cell in maconv.audit.cells if cell.labels["attack"] == "worst_case"]
    assert len(worst) == 20
    for cell in worst:
        assert [score.attacks[0].eps for score in cell.scores] == [8 / 255] * 6


def test_the_ship_spaces_train_each_detector_once():
    assert [sum(job.trains_model for job in jobs(space.tables)) for space in (ships, ships_cpu)] == [5, 5]


def test_loading_the_spaces_imports_nothing_heavy():
    code = (
        "import sys, search_spaces.demo, search_spaces.maconv, search_spaces.ships;"
        "print({'mmdet', 'mmcv', 'mmengine', 'cv2', 'torchvision', 'timm', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "set()\n"

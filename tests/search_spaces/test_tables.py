import json
import subprocess
import sys

import pytest

from commands import ROOT, command, rows
from search_spaces import published, tables


def test_every_published_value_has_its_cell():
    assert {table.name for table in tables.paper} == {file.stem for file in published.RECIPES.parent.glob("*.csv")}
    for table in tables.paper:
        printed = published.values(table.name)[1].values()
        assert sorted(cell.published for cell in table.cells) == sorted(printed), table.name
    assert sum(len(table.cells) for table in tables.paper) == 1042


def test_the_built_in_settings_are_the_recorded_recipes():
    changed = {table.name for table in tables.paper for cell in table.cells if published.CHANGED in cell.caveats}
    assert not changed, "If the change is meant, run python -m search_spaces.published"


def test_an_edited_recipe_is_not_comparable():
    from search_spaces.aider import class_report, standard, undefended

    job = undefended.replace(model=standard.replace(recipe=standard.recipe.replace(epochs=2)))
    edited = published.with_published(class_report("aider_table2", "", "I", job))
    assert all(published.CHANGED in cell.caveats for cell in edited.cells)


def test_loading_the_spaces_imports_nothing_slow():
    slow = "{'mmdet', 'timm', 'torchvision', 'mlflow', 'matplotlib'}"
    code = f"import sys, search_spaces.tables, search_spaces.quick; print(sorted({slow} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.smoke
def test_the_smoke_profile_fills_every_cell_of_every_table(tmp_path):
    arguments = ("harness.sweep", ROOT / "search_spaces/tables.py", "--profile", "smoke", "--json")
    first = command(*arguments, cwd=tmp_path, timeout=2400)
    assert first.returncode == 0, first.stderr
    cells = rows(command("harness.leaderboard", "--format", "csv", cwd=tmp_path).stdout)
    assert len(cells) == sum(len(table.cells) for table in tables.tables)
    assert sum(bool(cell["published"]) for cell in cells) == 1042
    assert [cell for cell in cells if not cell["value"] or "Generated" not in cell["caveats"]] == []
    again = json.loads(command(*arguments, cwd=tmp_path).stdout)
    assert (again["cached"], again["ran"]) == (json.loads(first.stdout)["jobs"], 0)

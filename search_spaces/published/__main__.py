"""Record the built-in spaces' settings as the papers' recipes. Run it after changing those settings on purpose."""

import json

from search_spaces.published import RECIPES, recipe
from search_spaces.tables import paper

recipes = {table.name: " ".join(sorted({recipe(cell) for cell in table.cells})) for table in paper}
RECIPES.write_text(json.dumps(recipes, indent=1) + "\n", encoding="utf-8")

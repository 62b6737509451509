"""Reads the code blocks of the docs, so that tests run what users copy."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
RECIPE_PAGES = [REPOSITORY / "docs" / name for name in ("setup.md", "migrating.md", "protocols.md")]


def read_recipe(title, substitutions=None):
    """Return the code block whose first line is the comment `title`.

    `substitutions` maps the block's paths and ports to private ones. Each key must occur in the block.
    """
    pages = "".join(page.read_text() for page in RECIPE_PAGES)
    recipe = re.search(rf"^# {re.escape(title)}\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)[1]
    if not substitutions:
        return recipe
    assert all(key in recipe for key in substitutions), (substitutions, recipe)
    return re.sub("|".join(map(re.escape, substitutions)), lambda key: str(substitutions[key[0]]), recipe)

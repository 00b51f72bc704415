"""The manual's examples run, and its links lead somewhere."""

import re

import pytest
import runs
import yaml

from nlcl.recipe_files import load_recipe

PAGES = [runs.TESTS.parent / "README.md", *sorted((runs.TESTS.parent / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        keys = yaml.safe_load(block)
        load_recipe(keys if "task" in keys else {"model": "m", "prompts": "p"} | keys)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, {})

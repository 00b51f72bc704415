"""Python functions of one line, which combine two facts about a list. Each comes with tests."""

import random
from itertools import permutations, product

FACTS = {  # in words, and in Python
    "the sum of {}": "sum({})",
    "the length of {}": "len({})",
    "the largest item of {}": "max({})",
    "the smallest item of {}": "min({})",
    "the first item of {}": "{}[0]",
    "the second item of {}": "{}[1]",
    "the last item of {}": "{}[-1]",
    "the number of zeros in {}": "{}.count(0)",
}
JOINS = {"{} plus {}": "{} + {}", "{} minus {}": "{} - {}", "{} times {}": "{} * {}"}
NAMES = ("xs", "nums", "values", "data")
LISTS = ([4, 0, 9, -2, 0, 7], [5, 11, 3], [0, -6, 13, 0, 0, 8, 2], [-3, 17, 0, 6])


def problems():
    """Each pair of facts has one name for its list, so no unseen problem is a seen one renamed."""
    rng = random.Random(0)
    for (first, second), join, scale in product(permutations(FACTS, 2), JOINS, (1, 2, 3)):
        name = rng.choice(NAMES)
        words = join.format(first, {1: "", 2: "twice ", 3: "three times "}[scale] + second)
        code = JOINS[join].format(FACTS[first], f"{scale} * {FACTS[second]}")
        yield _problem(words.replace("{}", name), code.replace("{}", name), name)


def format_examples():
    """Each fact alone, and added to one other. None subtracts or multiplies."""
    facts = list(FACTS.items())
    pairs = [
        (f"{a} plus {b}", f"{x} + {y}") for (a, x), (b, y) in zip(facts, facts[3:] + facts[:3], strict=True)
    ]
    for (words, code), name in product(facts + pairs, NAMES[:2]):
        problem = _problem(words.replace("{}", name), code.replace("{}", name), name)
        yield {"prompt": problem["prompt"], "completion": f"\n    return {code.replace('{}', name)}"}


def _problem(words, code, name):
    tests = [f"assert f({items}) == {eval(code, {name: items})}" for items in LISTS]
    return {"prompt": f'def f({name}):\n    """Return {words}."""', "entry_point": "f", "tests": tests}

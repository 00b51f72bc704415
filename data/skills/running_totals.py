"""Sums of five small numbers, worked out in four lines."""

import random
from itertools import accumulate


def problems(count=2000, terms=5, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        numbers = [rng.randint(5, 9)]
        while len(numbers) < terms:
            numbers.append(rng.choice([n for n in range(-9, 10) if abs(n) > 1 and sum(numbers) + n > 0]))
        signed = [f"{'+-'[n < 0]} {abs(n)}" for n in numbers[1:]]
        totals = list(accumulate(numbers))
        lines = [f"\n{totals[i]} {term} = {totals[i + 1]}" for i, term in enumerate(signed)]
        prompt = f"Work out {numbers[0]} {' '.join(signed)} in steps:"
        yield {"prompt": prompt, "answer": str(totals[-1]), "completion": "".join(lines)}

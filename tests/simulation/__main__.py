"""Runs many seeds: python -m tests.simulation FIRST COUNT"""

import sys
from collections import Counter

from tests.simulation.verdict import simulate

first, count = map(int, sys.argv[1:])
totals = sum((simulate(seed) for seed in range(first, first + count)), Counter())
print(f"{count} seeds, no difference.", dict(sorted(totals.items())))

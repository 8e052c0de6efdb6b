"""The isolation rounds on a simulated fabric."""

import random

from infrabench.core.isolation import Isolation
from infrabench.core.trials import Lane, Trial


def isolate(nodes, speed_of, racks=None, all_pairs=False, noise=0.01, seed=0):
    """All the trials. `speed_of(a, b)` is a pair's share of the healthy rate; 0 is a failure."""
    chance, trials = random.Random(seed), []
    while True:
        purpose, pairs = Isolation(trials).next_round(nodes, racks or {}, all_pairs=all_pairs)
        if not pairs:
            return trials
        assert len({node for pair in pairs for node in pair}) == 2 * len(pairs)
        number = trials[-1].attempt + 1 if trials else 1
        for pair in pairs:
            trial = Trial(step="pairs", attempt=number, purpose=purpose, nodes=list(pair))
            if speed := speed_of(*pair):
                rate = 48e9 * speed * chance.gauss(1, noise)
                trial.lanes = [Lane(ends=["gpu0", "gpu0"], rate=rate, floor=30e9)]
            else:
                trial.statuses = dict.fromkeys(pair, "error")
            trials.append(trial)


def planted(count, bad_share, seed):
    """Rounds taken, bad nodes missed and healthy nodes accused, with nodes dead or 20% slow."""
    chance, nodes = random.Random(seed), [f"n{i}" for i in range(count)]
    bad = {
        n: chance.choice([0, 0.8, 0.8])
        for n in chance.sample(nodes, max(1, int(count * bad_share)))
    }
    trials = isolate(nodes, lambda a, b: min(bad.get(a, 1), bad.get(b, 1)), seed=seed)
    known = Isolation(trials)
    missed = sum(not known.is_bad(node) for node in bad)
    return trials[-1].attempt, missed, len(set(nodes) - bad.keys() - known.good)

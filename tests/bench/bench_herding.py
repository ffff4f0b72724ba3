"""The dispatcher's chooser beside the stale default Rank, in the simulated grid of herding.py."""

import sys
from statistics import mean

from harness import ROOT, report

sys.path.insert(0, str(ROOT))

SEEDS = {"seeds 0-9": range(10), "seeds 200-209": range(200, 210)}
WORKUNITS = 3000


def run(folder):
    from herding import REFRESH_SECONDS, Clairvoyance, StaleBroker, mean_waits

    for load in (0.5, 0.7, 0.9):
        for name, seeds in SEEDS.items():
            live = [Clairvoyance(StaleBroker, seed, load, WORKUNITS).mean_wait() for seed in seeds]
            for lag, age in ((0, "0-5"), (REFRESH_SECONDS, "5-10")):
                stale, ours = zip(*[mean_waits(seed, load, WORKUNITS, lag) for seed in seeds])
                compare(f"load {load}, {name}, {age} min old", stale, ours, live)


def compare(title, stale, ours, live):
    """Each has a mean wait for each seed. `live` is with every queue's true work in sight."""
    report(f"{title}: stale Rank's mean wait", mean(stale), "s")
    report(f"{title}: chooser's mean wait", mean(ours), "s")
    report(f"{title}: ratio", mean(ours) / mean(stale), "times", at_most=0.5)
    report(f"{title}: the same, all in sight", mean(live) / mean(stale), "times")
    old, new, ideal = max(zip(stale, ours, live), key=lambda waits: waits[1] / waits[0])
    report(f"{title}: worst seed's", new / old, "times", at_most=0.6)
    report(f"{title}: that seed's, all in sight", ideal / old, "times")

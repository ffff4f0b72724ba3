"""Timing whole processes side by side, and reporting each ratio against its target."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("GRIDKIT_TOOLS") or ROOT / ".tools")

missed = []


def gridkit(name, *args):
    return [sys.executable, str(ROOT / "bin" / name), *map(str, args)]


def timed(command, **options):
    """Seconds that one run of a command takes. It must succeed."""
    options.setdefault("stdout", subprocess.DEVNULL)
    start = time.perf_counter()
    subprocess.run(command, check=True, **options)
    return time.perf_counter() - start


def medians(rounds, *measures):
    """The median of each measure. They take turns, so that noise falls on all alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples)]


def report(title, value, unit, at_least=None, at_most=None):
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f"at least {at_least}" if at_least is not None else f"at most {at_most}"
    verdict = "" if at_least is at_most is None else f"  ({target}: {'met' if met else 'MISSED'})"
    print(f"{title:<64} {value:>10.3f} {unit}{verdict}", flush=True)
    if not met:
        missed.append(title)

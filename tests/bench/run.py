"""Run the named benchmarks, or all. Exits 1 if a target is missed."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import harness


def main():
    known = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    name, *more = sys.argv[1:] or known
    if more:
        # Each in a process of its own, since a child starts out with its parent's peak memory.
        return max(subprocess.call([sys.executable, __file__, each]) != 0 for each in (name, *more))
    print(f"== {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="gridkit-bench-") as folder:
        importlib.import_module(f"bench_{name}").run(Path(folder))
    return 1 if harness.missed else 0


if __name__ == "__main__":
    sys.exit(main())

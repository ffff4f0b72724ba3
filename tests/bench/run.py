"""Run the named benchmarks, or all. Exits 1 if a target is missed."""

import importlib
import sys
import tempfile
from pathlib import Path

import harness


def main():
    known = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    for name in sys.argv[1:] or known:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="gridkit-bench-") as folder:
            importlib.import_module(f"bench_{name}").run(Path(folder))
    return 1 if harness.missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Split, map and reduce at two sizes: the time for each mapped workunit, and the peak memory."""

import json

from harness import report
from scratch_site import ScratchSite

DAG = """Type = "dag"; Nodes = [
  split = [Executable = "/bin/sh"; Arguments = "-c 'seq {count} | split -a 6 -d -l 1 - chunk'"];
  map = [Executable = "/bin/cp"; Arguments = "_PARAM_ sum"; ForEach = "node:split/chunk*"];
  reduce = [Executable = "/bin/sh"; Arguments = "-c 'find map -name sum | xargs cat | wc -l'";
            InputSandbox = "node:map/sum"];
];"""


def measure(folder, count):
    site = ScratchSite(folder)
    job = site.run("gk-submit", site.write("dag.jdl", DAG.format(count=count)))
    _, megabytes = site.measured("gk-dispatch", "--drain")
    assert site.run("gk-output", "--stdout", job) == str(count)

    def end_of(index):
        lines = site.run("gk-log", "--json", "--workunit", index, job).splitlines()
        return max(each["time"] for each in map(json.loads, lines) if each["event"] == "attempt")

    split, reduce, last = map(end_of, (0, 2, count + 1))
    report(f"{count:,} files: the map, for each", 1e3 * (last - split) / count, "ms")
    report("  the gather and the reduce, for each", 1e3 * (reduce - last) / count, "ms")
    report("  the dispatcher's peak memory", megabytes, "MB", at_most=100)


def run(folder):
    for count in (1000, 100_000):
        measure(folder, count)

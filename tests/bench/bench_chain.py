"""Steps that follow one another: a chain of DAG nodes, and waves, beside make."""

from harness import medians, report, timed
from scratch_site import ScratchSite

STEPS = 1000


def chain(steps):
    """Each node reads the file of the one before it, as each of make's targets does."""
    copy = 'Executable = "/bin/cp"; Arguments = "s{0} s{1}"; OutputSandbox = "s{1}";'
    nodes = [f'n1 = [{copy.format(0, 1)} InputSandbox = "s0"]']
    nodes += [
        f'n{at} = [{copy.format(at - 1, at)} InputSandbox = "node:n{at - 1}/s{at - 1}"]'
        for at in range(2, steps + 1)
    ]
    return f'Type = "dag"; Nodes = [{";".join(nodes)}];'


def waves(steps):
    return f'Executable = "/bin/cp"; Arguments = "s0 s1"; InputSandbox = "s0"; Waves = {steps};'


def run(folder):
    def site_with(name, text):
        site = ScratchSite(folder)
        site.write("s0", "state\n")
        site.write(name, text)
        return site

    def make():
        rules = (f"s{at}: s{at - 1}\n\t/bin/cp $< $@\n" for at in range(STEPS, 0, -1))
        return timed(["make", "-s"], cwd=site_with("Makefile", "".join(rules)).folder)

    def gridkit(text):
        site = site_with("job.jdl", text)
        seconds = site.timed("gk-run", "--output", "out", "job.jdl")
        assert {path.read_text() for path in site.folder.glob("out/*/s[0-9]*")} == {"state\n"}
        return seconds

    peer, nodes, in_waves = medians(
        3, make, lambda: gridkit(chain(STEPS)), lambda: gridkit(waves(STEPS))
    )
    report(f"make, a chain of {STEPS:,} targets", peer, "s")
    report(f"a chain of {STEPS:,} DAG nodes, against make", nodes / peer, "times", at_most=4)
    report(f"{STEPS:,} waves, against make", in_waves / peer, "times", at_most=4)

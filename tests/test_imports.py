"""Imports between the packages run one way, and nothing comes from outside the standard library."""

import ast
import graphlib
import os
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from grids import GLUE1, searched
from sites import admin, submit, write
from support import ROOT, run_command

# A package may also import whatever its imports may.
MAY_IMPORT = {
    "base": [],
    "classad": ["base"],
    "broker": ["classad"],
    "storage": ["base"],
    "bundle": ["storage"],
    "jobs": ["classad", "bundle"],
    "state": ["jobs"],
    "node": ["classad", "bundle"],
    "backends": ["node", "broker"],  # an ARC CE describes itself in GLUE
    "flow": ["broker", "state", "backends"],
    "render": ["base"],
    "shell": ["flow", "render"],
    "client": ["jobs"],
    "cli": ["shell", "client"],
}
MOST_MODULES = 13  # in one folder, beside __init__.py
PACKAGES = sorted(path.parent.name for path in ROOT.glob("gridkit/*/__init__.py"))


def below(package):
    return {package}.union(*map(below, MAY_IMPORT[package]))


@cache
def imports(path, *, for_types=True):
    """Every dotted name that a file imports, wherever it does so."""
    return tuple(_imports(path, for_types))


def _imports(path, for_types):
    pending = [ast.parse(path.read_bytes())]
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}:{node.lineno}: a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif for_types or not isinstance(node, ast.If) or ast.unparse(node.test) != "TYPE_CHECKING":
            pending += ast.iter_child_nodes(node)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_those_below_it(package):
    forbidden = tuple(f"gridkit.{other}." for other in set(PACKAGES) - below(package))
    upward = [
        f"{path.relative_to(ROOT)}: {name}"
        for path in ROOT.glob(f"gridkit/{package}/**/*.py")
        for name in imports(path)
        if f"{name}.".startswith(forbidden)
    ]
    assert upward == []


def test_no_modules_import_each_other():
    """Imports inside functions count, and so do those for the type checker."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("gridkit/**/*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        for module, path in paths.items()
    }
    # The language is circular here: an ad evaluates its attributes, and a value can be an ad.
    graph["gridkit.classad.ad"].remove("gridkit.classad.evaluator")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_folder_is_a_heap_of_modules():
    modules = Counter(path.parent for path in ROOT.glob("gridkit/**/[!_]*.py"))
    assert {folder: count for folder, count in modules.items() if count > MOST_MODULES} == {}


def test_the_product_imports_only_the_standard_library():
    files = [*ROOT.glob("gridkit/**/*.py"), *ROOT.glob("bin/*")]
    names = {name.partition(".")[0] for path in files for name in imports(path, for_types=False)}
    # With -I and -S, the standard library is all that Python can find.
    probe = (
        "import sys, importlib.util as u; print(*(x for x in sys.argv[1:] if not u.find_spec(x)))"
    )
    lacking = subprocess.check_output([sys.executable, "-ISc", probe, *names], text=True)
    assert lacking.split() == ["gridkit"]


def test_listing_the_kinds_of_ce_leaves_the_parts_of_boinc_unread():
    probe = (
        "import sys, gridkit.backends.registry as r; r.backend_class('boinc'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", probe], cwd=ROOT, text=True).split()
    assert [name for name in loaded if "boinc" in name] == [
        "gridkit.backends.boinc",
        "gridkit.backends.boinc.backend",
    ]


JOB = 'Executable = "/bin/echo"; Arguments = "run _PARAM_"; Parameters = 2;'
# No everyday command loads these for a plain job.
NEVER = "subprocess tempfile logging socket .jobs.dag"
if sys.version_info < (3, 12):  # later, the standard modules themselves import some of these
    NEVER += " dataclasses typing inspect pathlib"
NO_JOBS = ".flow.site .state.tables.jobs .jobs.naming .jobs.plan .base.unix.ssh gzip"
WARM = ".broker.table.source .broker.table.parsing .broker.glue .broker.explain"
NO_PACKING = ".flow.dispatch.packing .flow.dispatch.outbox"
PLAIN = "shlex .jobs.screening .jobs.scripts .bundle.variables .broker.table"
UNREAD = {
    "gk-info": f"{NO_JOBS} {WARM} .broker.engine",
    "gk-match job.jdl": f"{NO_JOBS} {WARM} random",
    "edg-job-list-match job.jdl": f"{NO_JOBS} {WARM} .cli.job_commands .render.jobs",
    "gk-submit job.jdl": f"{PLAIN} .base.copying .jobs.naming",
    "edg-job-submit job.jdl": f"{PLAIN} .cli.job_commands .render.jobs",
    "gk-retry --set RequestMemory=1G {new}": f"{PLAIN} .flow.reports tarfile",
    "gk-output --dir out {done}": ".classad .jobs.plan .render.jobs tarfile",
    "edg-job-get-output --dir out {done}": ".classad .jobs.plan .render.jobs tarfile",
    "gk-dispatch --once": f"{NO_PACKING} .classad .flow.admin.control .flow.feed.batches",
    "gk-shell ana": f"{NO_PACKING} .flow.service .broker.data",  # asked to list-match
}


@pytest.mark.parametrize("line", UNREAD)
def test_an_everyday_command_loads_only_what_it_needs(line):
    write("job.jdl", JOB)
    ids = {}
    if "{new}" in line:
        ids["new"] = submit("job.jdl")
    elif "{done}" in line:
        ids["done"] = submit("job.jdl")
        run_command("gk-dispatch", "--drain")
    elif "shell" in line:
        for words in ("scientist add ana", "grant ana default", "app add default echo /bin/echo"):
            admin(words)
    elif WARM in UNREAD[line]:
        run_command("gk-info", "--refresh", write("grid.ldif", searched(GLUE1)))
    timing = {"PYTHONPROFILEIMPORTTIME": "1", "SSH_ORIGINAL_COMMAND": "list-match"}
    stdin = JOB.replace("/bin/", "")
    done = run_command(*line.format(**ids).split(), stdin=stdin, env=os.environ | timing)
    names = [each.rpartition("|")[2].strip() for each in done.stderr.splitlines()]
    # What comes before is the interpreter's own, and differs between installations.
    loaded = {name.removeprefix("gridkit") for name in names[names.index("gridkit") :]}
    assert loaded.intersection(f"{NEVER} {UNREAD[line]}".split()) == set()

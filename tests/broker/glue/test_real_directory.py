"""Against slapd, ldapsearch and the schema files of glue-schema."""

import re

import pytest
from grids import BASE1, BASE2, GLUE1, GLUE2, NORTH, SOUTH, WEST
from servers.ldap import GLUE_SCHEMAS, SCHEMAS, directory
from sites import write

from gridkit.broker.glue import read_ldif
from gridkit.broker.glue.schema import kind_of
from gridkit.classad import rewrite, to_expression
from gridkit.classad.tree import List, NestedAd

pytestmark = pytest.mark.ldap

# The attributes of the entries that ads are made from.
USED = re.compile(
    r"Glue(CE(?!Job)|Cluster|SubCluster|VOView|Chunk|Foreign|Schema|SA|SE(?!Control))"
    r"|GlueHost(?!Local|Remote|Storage|File)"
    r"|GLUE2(Entity|Service|Endpoint|Share|Manager|Resource|Benchmark|ExecutionEnvironment"
    r"|Computing(?!Activity)|ApplicationEnvironment|ToStorage|Storage|(Access|Mapping)?Policy)"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with directory(tmp_path_factory.mktemp("slapd"), GLUE1, GLUE2) as running:
        yield running


def by_id(text):
    ads, problems = read_ldif(text, "ldif")
    assert problems == []
    return {ad.evaluate("CEid") or ad.evaluate("GlueSEUniqueID"): unordered(ad) for ad in ads}


def unordered(ad):
    """A directory answers in an order of its own."""

    def sort(node):
        if type(node) is List:
            return List(sorted(node.items, key=repr))
        return NestedAd(sorted(node.pairs, key=repr)) if type(node) is NestedAd else node

    return rewrite(to_expression(ad), sort)


def test_types_are_those_of_the_schema_files():
    text = "".join((SCHEMAS / f"{name}.schema").read_text("latin-1") for name in GLUE_SCHEMAS)
    types = {}
    for block in re.split(r"(?im)^(?=attributetype|objectclass)", re.sub(r"(?m)^\s*#.*", "", text)):
        name = re.match(r"(?is)attributetype.*?NAME\s+'(\w+)'", block)
        if name and USED.match(name[1]):
            number = "1.3.6.1.4.1.1466.115.121.1.27" in block
            types[name[1]] = list if "SINGLE-VALUE" not in block else int if number else str
    reals = [
        "BenchmarkValue",
        *(f"ExecutionEnvironment{x}TimeScalingFactor" for x in ("CPU", "Wall")),
    ]
    types.update({f"GLUE2{name}": float for name in reals})
    assert len(types) > 350
    assert {name: kind for name, kind in types.items() if kind_of(name.lower()) is not kind} == {}


@pytest.mark.parametrize(
    "options", ["", "-L", "-LL", "-LLL", "-o ldif-wrap=30", "-o ldif-wrap=no", "-E pr=4/noprompt"]
)
@pytest.mark.parametrize(("base", "entries"), [(BASE1, GLUE1), (BASE2, GLUE2)], ids=["1.3", "2.0"])
def test_every_form_of_output_gives_the_same_ads(server, base, entries, options):
    assert by_id(server.search(base, options)) == by_id(entries)


def test_both_schemas_through_a_configured_command(server, gk, home):
    command = f"{server.command(BASE1)} && {server.command(BASE2)}"
    write(home / "gridkit.conf", f"[information]\ncommand = {command}\n")
    done = gk("gk-info", "--refresh")
    assert done.stdout + done.stderr == ""
    job = 'Requirements = other.GlueHostMainMemoryRAMSize < 2049 && other.GlueSiteUniqueID != ""'
    assert gk("gk-match", "--vo", "atlas", "-", stdin=job).stdout.split() == [WEST, SOUTH]
    job = 'Requirements = member("root", other.GlueHostApplicationSoftwareRunTimeEnvironment)'
    ranked = gk("gk-match", "--vo", "atlas", "--rank", "-", stdin=job).stdout
    assert ranked == f"{WEST}\t0\n{NORTH}\t-5\n"


@pytest.mark.parametrize(
    ("base", "options", "cause"),
    [
        (BASE1, "-z 6", "Size limit exceeded"),
        (BASE1, "-z 6 | cat", "Size limit exceeded"),
        (BASE1, "-z 6 -L | cat", "Size limit exceeded"),
        (BASE1, "-z 6 -LLL 2>&1 | cat", "Size limit exceeded"),
        (BASE1, "| head -n 90", "cut off"),
        (BASE1, "-L | head -n 90", "cut off"),
        (BASE1, "-E pr=6/noprompt | sed /^pagedresults/q", "cut off"),
        (BASE1, "-L -E pr=6/noprompt | sed /pagedresults/q", "cut off"),
        (BASE1, "objectClass=GlueSite", "there is no CE"),
        ("Mds-Vo-name=absent,o=grid", "| cat", "No such object"),
    ],
)
def test_a_search_that_is_not_whole_changes_nothing(server, gk, home, base, options, cause):
    gk("gk-info", "--refresh", "-", stdin=server.search(BASE2))
    good = (home / "information").read_text()
    write(home / "gridkit.conf", f"[information]\ncommand = {server.command(base, options)}\n")
    done = gk("gk-info", "--refresh", status=None)
    assert done.returncode in (2, 75)
    assert cause in done.stderr
    assert (home / "information").read_text() == good

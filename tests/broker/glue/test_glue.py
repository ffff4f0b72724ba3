"""LDIF to ads."""

import base64
import random
import re

import grids
import pytest
from grids import GLUE1, GLUE2, NORTH, SOUTH, WEST, parse_resources, searched
from support import REFERENCE

from gridkit.base.errors import BadInput
from gridkit.broker.glue import read_ldif
from gridkit.broker.glue.aliases import rules_in_common
from gridkit.broker.listing import Listing
from gridkit.classad import UNDEFINED, parse_expression, unparse

EVERY_CE = [NORTH, SOUTH, WEST, "urn:west:any"]


def values(text, expression, vo=None):
    listing = Listing(parse_resources(text, "f"), vo, [], [])
    return dict(zip(listing.ids, listing.values(parse_expression(expression))))


@pytest.mark.parametrize(
    ("ce", "vo", "expression", "expected"),
    [
        (NORTH, None, "GlueCEPolicyMaxCPUTime", 2880),
        (NORTH, None, "GlueCEInfoGatekeeperPort", "2119"),
        (NORTH, None, "GlueHostOperatingSystemRelease", "7"),
        (NORTH, None, "GlueHostNetworkAdapterOutboundIP", True),
        (NORTH, None, "GlueHostApplicationSoftwareRunTimeEnvironment", ["ROOT"]),
        (NORTH, None, "GlueHostMainMemoryRAMSize", 4096),
        (
            NORTH,
            None,
            "{GlueSiteUniqueID, LRMSType, QueueName}",
            ["NORTH-LCG2", "pbs", "long-jobs"],
        ),
        (NORTH, "atlas", "GlueCEStateEstimatedResponseTime", 5),
        (NORTH, "/atlas/Role=production", "GlueCEStateEstimatedResponseTime", 1),
        (NORTH, "cms", "GlueCEStateEstimatedResponseTime", 100),
        (NORTH, None, "GlueCESEBindGroupSEUniqueID", ["se.north.example"]),
        (NORTH, None, "CloseStorageElements.mount", ["/data"]),
        (NORTH, "atlas", "storage.CloseSEs.freespace", [5000]),
        (NORTH, "CMS", "storage.CloseSEs.GlueSAStateAvailableSpace", [70]),
        (NORTH, None, "storage.CloseSEs.freespace", [UNDEFINED]),
        (NORTH, None, "storage.CloseSEs.GlueSESizeFree", [900]),
        (WEST, "atlas", "GLUE2.Computing.Share.MaxWallTime", 7200),
        (WEST, "atlas", "GlueCEPolicyMaxWallClockTime", 120),
        (WEST, "cms", "{GlueCEStateFreeJobSlots, GLUE2.Computing.Share.FreeSlots}", [2, 2]),
        (WEST, None, "GlueCEAccessControlBaseRule", ["VO:atlas", "VO:cms"]),
        (WEST, None, "{GlueCEInfoHostName, GlueSiteUniqueID}", ["ce.west.example", "Évora"]),
        (WEST, None, "{GlueHostArchitectureSMPSize, GlueCEInfoTotalCPUs}", [8, 80]),
        (WEST, None, "{GlueHostBenchmarkSI00, GLUE2.Benchmark[0].Value}", [2500, 2500.5]),
        (WEST, None, "GlueHostApplicationSoftwareRunTimeEnvironment", ["ROOT", "Gaudi"]),
        (WEST, "atlas", "storage.CloseSEs.freespace", [3_000_000]),
        ("urn:west:any", "lhcb", "GlueCEPolicyMaxCPUTime", 999999999),
        ("urn:west:any", None, "GlueCEStateStatus", "Draining"),
    ],
)
def test_joined_and_typed(ce, vo, expression, expected):
    assert repr(values(GLUE1 + GLUE2, expression, vo)[ce]) == repr(expected)


def test_storage_elements_have_their_protocols():
    storage = parse_resources(GLUE1 + GLUE2, "f").storage
    assert {name: unparse(ad["protocols"]) for name, ad in storage.items()} == {
        "se.north.example": '{[name = "gsiftp"; port = 2811], [name = "file"]}',
        "se.west.example": '{[name = "gsiftp"; port = 2811]}',
    }


@pytest.mark.parametrize(
    ("endpoint", "share", "admitted"),
    [
        (["vo:a", "vo:b"], ["vo:b", "vo:c"], ["b"]),
        (["ALL"], ["vo:c"], ["c"]),
        ([], ["vo:a"], ["a", "/a/Role=x"]),
        (["vo:a"], ["fqan:/a/Role=x"], ["/a/Role=x"]),
        (["vo:a", "DENY:/a"], ["vo:a"], ["/a/Role=x"]),
        (["vo:a"], ["vo:c"], []),
    ],
)
def test_a_job_must_pass_the_endpoint_and_the_share(endpoint, share, admitted):
    text = grids.computing_service("h", "S", endpoint) + grids.share("h", "s", rules=share)
    passing = [who for who in ("a", "b", "c", "/a/Role=x") if values(text, "1", who)]
    assert passing == admitted


def test_a_closed_endpoint_closes_its_shares():
    text = grids.computing_service("h", "S", [], state="closed") + grids.share("h", "s")
    assert values(text, "GlueCEStateStatus") == {"s": "Closed"}


def test_a_ce_in_both_versions_is_one():
    text = GLUE1 + GLUE2.replace(WEST, SOUTH)
    both = values(text, "{GlueCEStateFreeCPUs, GLUE2.Computing.Share.FreeSlots}")
    assert (len(both), both[SOUTH]) == (3, [3, 6])


def test_a_search_for_ces_alone_needs_no_clusters():
    assert values(grids.ce("a", "absent"), "CEid") == {"a": "a"}


@pytest.mark.parametrize(
    ("old", "new", "lost", "cause"),
    [
        ("MaxCPUTime: 60", "MaxCPUTime: soon", SOUTH, "must be a whole number"),
        ("MaxCPUTime: 60", "MaxCPUTime: 99999999999999999999", SOUTH, "of 64 bits"),
        ("MaxCPUTime: 60", "MaxCPUTime 60", SOUTH, "expected name: value"),
        ("MaxCPUTime: 60", "MaxCPUTime:: N$A=", SOUTH, "not valid base64"),
        ("MaxCPUTime: 60", "MaxCPUTime:< file:limit", SOUTH, "not followed"),
        ("PolicyMaxCPUTime: 60", "StateStatus: Closed", SOUTH, "only one value"),
        ("RAMSize: 1024", "RAMSize: 1 GB", SOUTH, "must be a whole number"),
        ("FreeCPUs: 10", "FreeCPUs: ten", NORTH, "must be a whole number"),
        ("FreeSlots: 2", "FreeSlots: 2.5", WEST, "must be a whole number"),
        ("Space: 70", "Space: lots", None, "the SE se.north.example is left out"),
        (f"dn: GlueCEUniqueID={SOUTH}", "dn GlueCEUniqueID=x", SOUTH, "expected dn:"),
        (f"dn: GlueCEUniqueID={SOUTH},{grids.BASE1}", "dn:: ?", SOUTH, "no distinguished name"),
    ],
)
def test_a_malformed_entry_costs_only_its_ce(old, new, lost, cause):
    text = (GLUE1 + GLUE2).replace(old, new)
    ((line, message),) = parse_resources(text, "f").problems
    assert new in text.split("\n")[line - 1]
    assert cause in message
    assert list(values(text, "1")) == [ce for ce in EVERY_CE if ce != lost]


@pytest.mark.parametrize(
    ("text", "ids", "cause"),
    [
        (GLUE1 + grids.ce("a", "absent"), [NORTH, SOUTH], "cluster absent has no subcluster"),
        (GLUE1 + grids.ce(SOUTH, "north"), [NORTH, SOUTH], "described twice"),
        (GLUE1 + grids.ce("a\tb", "north"), [NORTH, SOUTH], "must be printable"),
        (GLUE1.replace("CPUTime: 60\n", "CPUTime: 60\n\n"), [NORTH], "cuts this entry in two"),
        (GLUE1.rstrip(), [NORTH, SOUTH], "may have been cut off"),
    ],
    ids=range(5),
)
def test_other_problems(text, ids, cause):
    ((_, message),) = parse_resources(text, "f").problems
    assert cause in message
    assert list(values(text, "1")) == ids


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (searched(GLUE1, "4 Size limit exceeded"), "the search failed: 4 Size limit exceeded"),
        (searched("", "32 No such object") + searched(GLUE2), "f:9: the search failed: 32"),
        (searched(GLUE1)[:2000] + searched(GLUE2), "f:1: the search that starts here is cut off"),
        (GLUE1 + "Size limit exceeded (4)\n", "the search failed: Size limit"),
        ("ldap_sasl_bind(SIMPLE): Can't contact LDAP server (-1)\n", "Can't contact"),
        (searched(""), "there is no CE"),
        (grids.ce("a", "c", StateFreeCPUs="x"), "there is no CE in this file\nf:14: GlueCEState"),
    ],
    ids=range(7),
)
def test_refused(text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        parse_resources(text, "f")


def test_no_cut_passes_for_a_whole_search():
    text = searched(GLUE1)
    for cut in random.Random(1).sample(range(16, text.index("result: 0") + 9), 300):
        with pytest.raises(BadInput):
            parse_resources(text[:cut], "f")


@pytest.mark.parametrize("seed", range(15))
def test_spelling_changes_nothing(seed):
    rng = random.Random(seed)

    def respelt(found):
        name, value = rng.choice([str, str.lower, str.upper])(found[1]), found[2]
        if name.lower() == "dn":
            value = re.sub(r"(^|,)([\w-]+)=", lambda part: f"{part[1]} {part[2].upper()}=", value)
        encoded = f":: {base64.b64encode(value.encode()).decode()}"
        comment = rng.choice(["", "", "\n# a comment: with a colon"])
        return name + rng.choice([encoded, f": {value}", f":{value}", f":   {value} "]) + comment

    text = grids.folded(re.sub(r"(?m)^(\w+): (.*)", respelt, GLUE1 + GLUE2), rng.randint(12, 80))
    text = text.replace("\n\n", rng.choice(["\n", "\n\n\n", "\n \n", "\n\t\n"]))

    def printed(text):
        ads, problems = read_ldif(text, "f")
        return [unparse(ad).lower() for ad in ads], problems

    assert printed(text) == printed(GLUE1 + GLUE2)


def test_padded_lines():
    text = searched(GLUE1)
    assert read_ldif(text.replace("\n", "  \n"), "f") == read_ldif(text, "f")


def test_damage_is_reported_or_refused_and_never_a_crash():
    rng = random.Random(2)
    lines = searched(GLUE1 + GLUE2).split("\n")
    junk = [
        "",
        " ",
        ":",
        "::",
        "dn:",
        "\\",
        "=",
        ",",
        "\0",
        "undefined",
        "true",
        "-1",
        "1e999",
        "é",
    ]
    survived = 0
    for _ in range(150):
        damaged = lines.copy()
        for at in rng.sample(range(len(lines)), 6):
            kept = rng.choice([rng.randrange(40), lines[at].find(":") + 1])
            damaged[at] = lines[at][:kept] + rng.choice(junk)
        try:
            resources = parse_resources("\n".join(damaged), "f")
        except BadInput:
            continue
        survived += 1
        assert all(0 < line <= len(lines) for line, _ in resources.problems)
    assert survived > 100


@pytest.mark.skipif(not REFERENCE.is_dir(), reason="no corpus")
def test_public_ldif_of_other_services_is_passed_over():
    paths = sorted((REFERENCE / "corpus/ldif").rglob("*.ldif"))
    assert paths
    for path in paths:
        text = path.read_text(errors="replace")
        assert list(values(f"{GLUE1}{text}\n", "1")) == [NORTH, SOUTH]


@pytest.mark.parametrize("wide", ["VOMS:/atlas/*", "VOMS:/atlas/uk/Role=NULL"])
def test_rules_in_common_go_by_meaning(wide):
    for pair in ([wide], ["VOMS:/atlas/uk"]), (["VOMS:/atlas/uk"], [wide]):
        common = rules_in_common(*pair)
        assert "VOMS:/atlas/uk" in common
        assert "VOMS:/atlas/*" not in common

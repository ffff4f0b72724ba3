"""gk-info, the site lists, and how published CEs meet configured ones."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from grids import GLUE1, GLUE2, NORTH, SOUTH, WEST, searched
from sites import Background, admin, processes_of, records, shell_job, status, submit, write
from support import ROOT, wait_until

from gridkit.base.errors import BadInput, TryLater
from gridkit.base.unix.wakeup import wake_all
from gridkit.broker.listing import Listing
from gridkit.broker.table.snapshot import load_resources
from gridkit.classad import parse_expression
from gridkit.cli.resources import open_resources
from gridkit.flow.ces.refresh import refresh
from gridkit.flow.configuration import read_configuration
from gridkit.render.text import table, table_of_columns

GRID = searched(GLUE1) + searched(GLUE2)


@pytest.fixture
def grid(tmp_path):
    return str(write(tmp_path / "grid.ldif", GRID))


@pytest.fixture
def configure(home):
    """A running dispatcher must not find the file half written."""
    return lambda text: write(home / "draft.conf", text).replace(home / "gridkit.conf")


def seen(path, vo, expression="CEid"):
    listing = Listing(open_resources(path), vo, [], [])
    return dict(zip(listing.ids, listing.values(parse_expression(expression))))


def test_a_problem_is_reported_cold_warm_and_from_a_pipe(gk):
    text = GRID.replace("MaxCPUTime: 60", "MaxCPUTime: x")
    line = text[: text.index("MaxCPUTime: x")].count("\n") + 1
    write("grid", text)
    write("job", 'VirtualOrganisation = "atlas"')
    for path, name in (("grid", "grid"), ("./grid", "./grid"), ("-", "<stdin>")):
        done = gk("gk-match", "--resources", path, "job", stdin=text)
        assert done.stdout.split() == [WEST, NORTH]
        assert done.stderr.startswith(f"{name}:{line}: GlueCEPolicyMaxCPUTime must be")


@pytest.mark.parametrize(
    "bad",
    [
        '[GlueCEUniqueID = "x"; N = 1 +]',
        '[GlueCEUniqueID = "x"; N = 1;',
        '[GlueCEUniqueID = "x; N = 1]',
        '[GlueCEUniqueID = "x"; GlueVOViews = 1]',
        "[N = 1]",
    ],
)
def test_a_malformed_ad_costs_only_its_ce(tmp_path, bad):
    path = write(tmp_path / "ces", f'[GlueCEUniqueID = "a"]\n{bad}\n[GlueCEUniqueID = "b"]\n[M =]')
    for resources in (load_resources(str(path)), load_resources(str(path))):
        assert resources.ids(resources.everything) == ["a", "b"]
        assert [line for line, _ in resources.problems] in ([2, 4], [3, 4])


def test_a_snapshot_gives_back_nested_ads_and_storage(grid):
    cold, warm = load_resources(grid), load_resources(grid)
    assert list(map(warm.ad, range(warm.size))) == list(map(cold.ad, range(cold.size)))
    assert warm.storage == cold.storage != {}


def test_listing(gk, grid):
    done = gk("gk-info", "--refresh", grid)
    assert done.stdout + done.stderr == ""
    lines = [line.split() for line in gk("gk-info").stdout.splitlines()]
    assert [row[-2:] for row in lines[:3]] == [
        ["CONFIGURED", "CE"],
        ["yes", "local"],
        ["no", NORTH],
    ]
    asked = ["--vo", "atlas", "--where", "other.GlueCEPolicyMaxCPUTime <= 2880"]
    chosen = gk("gk-info", *asked, "--attribute", "GlueCEStateFreeCPUs", "--attribute", "QueueName")
    assert chosen.stdout == f"{NORTH}\t10\tlong-jobs\n{SOUTH}\t3\tshort\n"
    assert records("gk-info", WEST, "--attribute", "CloseStorageElements") == [
        {
            "ce": WEST,
            "configured": False,
            "CloseStorageElements": [{"name": "se.west.example", "mount": "/store"}],
        }
    ]
    misspelt = gk("gk-info", "--where", "GlueCEStateFreeCPU > 1", status=1)
    assert "did you mean GlueCEStateFreeCPUs?" in misspelt.stderr
    assert "there is no CE absent" in gk("gk-info", "absent", status=2).stderr
    summary = json.loads(gk("gk-info", "--status", "--json").stdout)
    assert (summary["ces"], summary["ses"], summary["problems"]) == (4, 2, [])


def test_ads_read_back_as_the_same_grid(gk, grid, configure):
    configure("[vo atlas]\ndeny = SOUTH")
    write("ads", gk("gk-info", "--resources", grid, "--ads").stdout)
    ours, theirs = load_resources(grid), load_resources("ads")
    assert list(map(ours.ad, range(ours.size))) == list(map(theirs.ad, range(theirs.size)))
    assert ours.storage == theirs.storage


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "there is no CE"),
        (GRID[:-200], "cut off before its final result"),
        (searched(GLUE1, "4 Size limit exceeded"), "Size limit exceeded"),
        (GLUE1[:-3], "cut off in the middle of a line"),
        (GLUE1[:-1], "seems cut off"),
        ('[GlueCEUniqueID = "a"] [GlueCEUniq', "expected"),
    ],
    ids=range(6),
)
def test_a_bad_text_keeps_the_last_good_one(tmp_path, home, text, cause):
    refresh(str(write(tmp_path / "new", GLUE2)), None)
    with pytest.raises(BadInput, match=cause):
        refresh(str(write(tmp_path / "new", text)), None)
    assert (home / "information").read_text(encoding="utf-8") == GLUE2


def test_configured_sources(gk, grid, configure, home):
    assert "set command or file" in gk("gk-info", "--refresh", status=2).stderr
    write(home / "glue2", GLUE2)
    configure("[information]\nfile = glue2")
    assert refresh(None, None)[0].names.keys() >= {"glue2"}
    configure(f"[information]\ncommand = echo chatter >&2; cat {grid}")
    assert gk("gk-info", "--refresh").stderr == ""
    configure("[information]\ncommand = cat glue2; echo no route >&2; exit 3")
    done = gk("gk-info", "--refresh", status=75)
    assert "exit status 3: no route" in done.stderr
    assert "the last good information is kept" in done.stderr
    assert (home / "information").read_text(encoding="utf-8") == GRID


@pytest.mark.skipif(not os.path.exists("/bin/bash"), reason="sh alone may hide the status")
def test_a_search_that_is_killed_between_entries_inside_a_pipeline_is_refused(configure, home):
    configure("[information]\ncommand = sh search | cat")
    write(home / "glue1", GLUE1)
    write(home / "search", "cat glue1")
    refresh(None, None)
    write(home / "glue1", GLUE2)
    write(home / "search", "cat glue1; kill -9 $$")
    with pytest.raises(TryLater, match="exit status 137"):
        refresh(None, None)
    assert (home / "information").read_text(encoding="utf-8") == GLUE1


def test_the_published_file_is_read_again_once_it_is_edited(grid, home):
    refresh(grid, None)
    # A file's times move on only with the kernel's tick.
    wait_until(lambda: time.time() > (home / "information").stat().st_ctime + 0.02)
    write(home / "information", GRID.replace("FreeCPUs: 10", "FreeCPUs: 11"))
    free = load_resources(str(home / "information")).attribute("gluecestatefreecpus").values
    assert 11 in free
    assert 10 not in free


def test_a_command_that_hangs_is_ended(configure, home):
    configure("[information]\ncommand = sleep 100 | cat\ntimeout = 1s")
    with pytest.raises(TryLater, match="timed out after 1s"):
        refresh(None, None)
    wait_until(lambda: not processes_of(home))
    assert "information" not in os.listdir(home)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ("[vo atlas]\ndeny = north-lcg2", [SOUTH, WEST]),
        ("[vo ATLAS]\ndeny = ce.south.example, *.west.example", [NORTH]),
        (f"[vo atlas]\nallow = {NORTH} SOUTH", [NORTH, SOUTH]),
        ("[vo atlas]\nallow = *.example\ndeny = Évora", [NORTH, SOUTH]),
        ("[vo cms]\nallow = SOUTH", [NORTH, SOUTH, WEST]),
        ("[vo *]\ndeny = SOUTH", [NORTH, WEST]),
    ],
)
def test_site_lists_apply_to_a_warm_snapshot(grid, configure, lists, expected):
    assert list(seen(grid, "atlas"))[:3] == [NORTH, SOUTH, WEST]
    configure(lists)
    assert [ce for ce in seen(grid, "atlas") if ce != "urn:west:any"] == expected


def test_an_empty_allow_list_is_refused(configure):
    configure("[vo atlas]\nallow =")
    with pytest.raises(BadInput, match=r"gridkit\.conf:2:1: allow: give it a value"):
        read_configuration()


def test_the_example_is_inert_and_right(configure):
    example = (ROOT / "conf/gridkit.conf.example").read_text()
    configure(example)
    assert read_configuration() == {}
    configure(re.sub(r"(?m)^#(?=\S)", "", example))
    assert read_configuration()["information"]["timeout"] == 120


def test_a_configured_ce_takes_what_is_published_underneath(grid):
    refresh(grid, None)
    admin("ce add --slots 3", NORTH)
    assert list(seen(None, None)) == [NORTH, "local", SOUTH, WEST, "urn:west:any"]
    asked = (
        "{GlueCEStateFreeCPUs, GlueVOViewLocalID, GlueCEPolicyMaxCPUTime, GlueHostBenchmarkSI00}"
    )
    assert seen(None, "atlas", asked)[NORTH] == [3, "atlas", 2880, 1500]
    assert seen(None, "cms", "storage.CloseSEs.freespace")[NORTH] == [70]
    assert NORTH not in seen(None, "lhcb")
    admin("ce set --vo cms --wall-limit 1h", NORTH)
    assert NORTH not in seen(None, "atlas")
    assert seen(None, "cms", "GlueCEPolicyMaxCPUTime")[NORTH] == 60


def test_a_running_dispatcher_follows_both_files(gk, grid, configure, home):
    admin("ce add", NORTH)
    needs = 'Requirements = other.GlueHostBenchmarkSI00 == 1500; VirtualOrganisation = "atlas";'
    configure("[vo atlas]\ndeny = NORTH-LCG2")
    job = submit(shell_job("true", needs))
    with open("log", "w") as log, Background("gk-dispatch", stderr=log):
        wait_until(lambda: status(job)["state"] == "waiting")
        refresh(grid, None)
        configure("[vo atlas]\ndenny = NORTH-LCG2")
        wake_all(f"{home}/bells")  # or the test would wait for the dispatcher's next look
        wait_until(lambda: "did you mean deny?" in Path("log").read_text())
        assert status(job)["state"] == "waiting"
        configure("")
        wake_all(f"{home}/bells")
        wait_until(lambda: status(job)["state"] == "done")


def test_the_dispatcher_heeds_the_lists(gk, configure):
    configure("[vo atlas]\nallow = elsewhere")
    barred, free = (
        submit(shell_job("true", f'VirtualOrganisation = "{vo}";')) for vo in ("atlas", "cms")
    )
    gk("gk-dispatch", "--drain", status=1)
    assert [status(job)["state"] for job in (barred, free)] == ["waiting", "done"]


@pytest.mark.parametrize("rows", [0, 1, 2500])
def test_a_table_of_shared_texts_is_laid_out_like_any_other(rows):
    texts = ["", "a\tb", "wide" * 20, "12", "that no row has", "only after the sample"]
    places = [row % 4 if row < 2400 else 5 for row in range(rows)]
    for headings in (["LEFT", ">RIGHT", "LAST"], ["A", ">B"]):
        plain = table(headings, ([texts[place]] * len(headings) for place in places))
        assert list(table_of_columns(headings, [(texts, places)] * len(headings))) == list(plain)

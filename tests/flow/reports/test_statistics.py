"""gk-stats and gk-report, on one site that has had a little of everything happen to it."""

import csv
import io
import json
import os
import re
from html.parser import HTMLParser

import pytest
from minishell import ask
from sites import admin, drain, records, script, submit, write
from support import run_command

from gridkit.flow.site import Site
from gridkit.render.prometheus import metric_lines
from gridkit.state.tables import registry

MARKUP = """=1+1;@x <script>alert("é")</script> \\ '&"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """ana has a job with failures and one in waves. ben has one of two apps and one that waits."""
    folder = tmp_path_factory.mktemp("figures")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRIDKIT_HOME", str(folder / "home"))
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        patch.delenv("GRIDKIT_BROKER", raising=False)
        patch.chdir(folder)
        maker = script("make", """echo '{"app": "other"}'; echo 1; echo 9""")
        picky = script("picky", """[ "${1:-0}" -lt 3 ] || { echo "<i>$1</i>" >&2; exit "$1"; }""")
        with Site().store as store:
            registry.add(store, registry.Subproject, "lab", min=2, max=4)
            registry.install(store, registry.SCRIPT, "lab", "make", str(maker))
            for app in ("picky", "other"):
                registry.install(store, registry.APP, "lab", app, str(picky))
            for nick in ("ana", "ben"):
                registry.add(store, registry.Scientist, nick)
                registry.grant(store, nick, "lab")
        store.close()
        for owner, name, text in (
            ("ben", "secret", "script=make\nnwus=3"),
            ("ana", MARKUP, 'Executable = "picky"; Arguments = "_PARAM_"; Parameters = 5;'),
            ("ana", "orbit", 'Executable = "picky"; Parameters = 2; Waves = 2;'),
            ("ben", "secret too", 'Executable = "picky"; Requirements = false;'),
        ):
            submit("--owner", owner, "--name", name, write("job", text))
        run_command("gk-feed", "--once")  # before anything starts, so that the peak is MAX
        drain(status=1)
    return folder / "home"


@pytest.fixture
def site(history, gk, monkeypatch):
    monkeypatch.setenv("GRIDKIT_HOME", str(history))


def totals(figures, *fields):
    return {f"{row['by']} {row['name']}": [row[of] for of in fields] for row in figures["totals"]}


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.mark.slow
def test_the_figures_are_what_happened(site):
    (figures,) = records("gk-stats")
    assert totals(figures, "jobs", "workunits", "done", "failed", "good_runs", "bad_runs") == {
        f"site {figures['site']}": [4, 11, 7, 3, 9, 3],
        "subproject default": [0, 0, 0, 0, 0, 0],
        "subproject lab": [4, 11, 7, 3, 9, 3],
        "scientist ana": [2, 7, 5, 2, 7, 2],
        "scientist ben": [2, 4, 2, 1, 2, 1],
        "app lab/other": [None, None, None, None, 1, 0],
        "app lab/picky": [None, None, None, None, 8, 3],
        "ce local": [None, None, None, None, 9, 3],
    }
    assert sum(row["good_runs"] for row in figures["throughput"]) == 9
    assert max(row["high"] for row in figures["unsent"]) == 4
    assert [(row["wave"], row["done"]) for row in figures["waves"]] == [(1, 2), (2, 2)]
    assert [(row["cause"], row["detail"]) for row in figures["causes"]] == [
        (f"exit status {status}", f"<i>{status}</i>") for status in (3, 4, 9)
    ]
    assert [row["kind"] for row in figures["attention"]] == ["waiting", "failed", "failed"]
    overview = run_command("gk-stats").stdout
    assert overview.startswith("Jobs: 1 waiting, 1 done, 2 failed\n")
    assert records("gk-stats", "attention") == figures["attention"]
    assert re.search(r"\napp +lab/picky[- ]+8 +3 ", overview)


def test_a_scientist_gets_nothing_of_anyone_elses(site):
    figures = json.loads(ask("ana", "stats --json").stdout)
    own = ("subproject lab", "scientist ana", "app lab/picky", "ce local")
    assert totals(figures, "good_runs", "bad_runs") == {
        name: [7, 2] for name in (f"site {figures['site']}", *own)
    }
    assert sum(row["good_runs"] + row["bad_runs"] for row in figures["throughput"]) == 9
    assert [row["jobs"] for row in figures["states"] if row["jobs"]] == [1, 1]
    page = ask("ana", "report --period 2d").stdout
    assert "orbit" in page
    for shown in (json.dumps(figures), page):
        assert not re.search(r"\bben\b|secret|status 9|lab/other", shown)
    assert records("gk-stats", "--scientist", "ana", "totals") == figures["totals"]


def test_the_page_stands_alone_and_names_stay_text(site, tmp_path):
    write("real.html", "old").chmod(0o640)
    os.symlink("real.html", "page.html")
    with open("real.html") as reader:
        run_command("gk-report", "--output", "page.html")
        assert reader.read() == "old"
    assert sorted(os.listdir()) == ["page.html", "real.html"]
    assert os.stat("real.html").st_mode & 0o777 == 0o640
    page = Page((tmp_path / "real.html").read_text(encoding="utf-8"))
    assert {MARKUP, "<i>9</i>", "MIN 2", "MAX 4", "Waves of orbit", "By CE"} <= set(page.texts)
    assert "script" not in page.tags
    assert page.tags.count("svg") == 6  # three charts, each in a frame
    assert set(page.links) == {"data:,", "#jobs"}


def test_csv_has_no_formulas(site):
    rows = list(csv.DictReader(io.StringIO(run_command("gk-stats", "--csv", "jobs").stdout)))
    (row,) = (row for row in rows if "alert" in row["name"])
    assert row["name"] == "'" + MARKUP.replace(";", ";'")
    assert (row["done"], row["ended"][-1]) == ("3", "Z")


def test_every_metric_is_declared_and_every_series_comes_once(site):
    (figures,) = records("gk-stats")
    figures["causes"] = [{"cause": f'a "b" \\{end}', "workunits": 2} for end in "\n\r"]
    lines = list(metric_lines(figures))
    samples = [line.rpartition(" ") for line in lines if line[0] != "#"]
    values = {series: float(value) for series, _, value in samples}
    assert len(values) == len(samples)
    assert all(f"# TYPE {series.partition('{')[0]} gauge" in lines for series in values)
    assert values['gridkit_scientist_workunits{scientist="ana",state="failed"}'] == 2
    assert values[r'gridkit_cause_workunits{cause="a \"b\" \\?"}'] == 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("total", "did you mean totals?"),
        ("--csv --json", "does not go with"),
        ("--period 1y", "not a duration"),
        ("--scientist anna", "did you mean ana?"),
        ("--output no/such.txt", "no/such.txt: No such file"),
    ],
)
def test_mistakes_are_named(site, words, cause):
    assert cause in run_command("gk-stats", *words.split(), status=2).stderr


def test_an_empty_site_has_a_page(gk):
    assert "No jobs" in Page(gk("gk-report").stdout).texts


def test_cron_alone_keeps_the_history_and_erasing_leaves_no_trace_of_a_job(gk):
    admin("subproject set default --min 2 --max 3")
    job_id = submit(write("job.jdl", 'Executable = "/bin/true"; Parameters = 3;'))
    gk("gk-feed", "--once")
    while not records("gk-stats", "jobs")[0]["ended"]:
        gk("gk-dispatch", "--once")
    gk("gk-erase", job_id)
    (figures,) = records("gk-stats")
    assert max(row["high"] for row in figures["unsent"]) == 3
    assert sum(row["good_runs"] for row in figures["throughput"]) == 3
    assert Site().store.value("SELECT count(*) FROM runs") == 0

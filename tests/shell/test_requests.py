import io
import json
import os
import random
import subprocess
import tarfile

import pytest
from minishell import ask, packed
from sites import admin, drain, lines_in, write
from support import command_line, wait_until

from gridkit.base.errors import GridError
from gridkit.shell.verbs.table import VERBS, parse_request
from gridkit.state.query import run_query

ECHO = {"job.jdl": 'Executable = "echo"; Arguments = "n _PARAM_ $HOME;id"; Parameters = 2;'}


def send(nick, files=ECHO, options=""):
    return ask(nick, f"submit {options}", packed(files)).stdout.strip()


@pytest.mark.slow
def test_the_life_of_a_job(site, home):
    assert ask("ana", "check", packed(ECHO)).stdout == ask("ana", "status").stdout == ""
    first, second = send("ana"), send("ana", options="--priority 3 --name urgent")
    assert second in ask("ana", "next").stdout
    ask("ana", f"move 1 {first}")
    assert json.loads(ask("ana", "queue --json").stdout)["next"] == first
    assert (
        ask("ana", "list-match --rank", b"Requirements = other.GlueCEInfoTotalCPUs > 0").stdout
        == "local\t0\n"
    )
    drain()
    ask("ana", f"wait {first}")
    assert len(ask("ana", "status --workunits -", first.encode()).stdout.splitlines()) == 3
    assert "attempt 1 on local" in ask("ana", f"log {first}").stdout
    assert ask("ana", f"output --stdout {first}").stdout == "n 0 $HOME;id\nn 1 $HOME;id\n"
    with tarfile.open(fileobj=io.BytesIO(ask("ana", f"output {first}").raw)) as tar:
        assert tar.getnames() == ["0", "0/stdout", "0/stderr", "1", "1/stdout", "1/stderr"]
    assert "no failed workunits" in ask("ana", f"relaunch {first}").stdout
    ask("ana", f"erase {first} {second}")
    assert not list(home.glob("spool/*/*"))


def test_a_login_with_no_command_lists_every_verb(site):
    shown = ask("cy", "").stdout
    assert [name for name in VERBS if f"\n  {name}" not in shown] == []


@pytest.mark.slow
def test_anothers_job_looks_like_none_at_all(site):
    theirs, none = send("ben"), "20270101-0000000000000"
    for verb in (
        "status",
        "log",
        "output",
        "wait",
        "queue",
        "erase",
        "cancel",
        "hold",
        "retry",
        "move 1",
    ):
        answers = [ask("ana", f"{verb} {job}", status=2) for job in (theirs, none)]
        assert {(each.stdout, each.stderr.replace(theirs, none)) for each in answers} == {
            ("", f"gk-shell: there is no job {none}\n")
        }
    assert (
        theirs
        not in ask("ana", "status").stdout
        + ask("ana", "queue --json").stdout
        + ask("ana", "next").stdout
    )
    assert "queued" in ask("ben", f"status {theirs}").stdout


def test_removing_a_grant_or_a_key_takes_effect_at_once(site):
    job = send("ana")
    admin("grant ana other")
    admin("revoke ana lab")
    ask("ana", f"status {job}", status=2)
    assert job not in ask("ana", "sql select id from jobs").stdout
    assert "not authorised" in ask("ana", "submit --subproject lab", packed(ECHO), status=77).stderr
    assert "no subproject" in ask("cy", "status", status=77).stderr
    (key,) = json.loads(ask("ana", "profile --json").stdout)["keys"]
    ask("ana", "debug", env={"GRIDKIT_KEY": key})
    admin("scientist set ana --remove-key", key)
    ask("ana", "debug", env={"GRIDKIT_KEY": key}, status=77)


def test_only_the_administrator_lifts_the_administrators_hold(site, gk):
    job = send("ana")
    gk("gk-hold", job)
    ask("ana", f"hold {job}")
    ask("ana", f"release {job}", status=77)
    ask("ana", f"cancel {job}")
    ask("ana", f"retry --cancelled {job}", status=77)


def test_refusals_name_the_command_to_use_and_each_is_one_audited_line(site, home):
    requests = {
        "scp -t in/x": (77, "submit < job.tar.gz"),
        "/usr/lib/openssh/sftp-server": (77, "output ID"),
        "rsync --server -logDtpre.iLsfxCIvu . in/": (77, "gk-submit"),
        "sh -c 'touch owned'": (77, "no shell here"),
        "statuss": (77, "did you mean status?"),
        "status; touch owned": (77, "unknown command"),
        "status $(touch owned)": (2, "there is no job"),
        'status\n{"nick": "ben"}\x1b[2J': (2, "control character"),
        "status --nick=ben": (77, "this key is ana's"),
        "erase": (2, "usage: erase ID..."),
        "profile weight=1000": (2, "you can set"),
    }
    for request, (status, message) in requests.items():
        assert message in ask("ana", request, status=status).stderr
    audit = [json.loads(line) for line in lines_in(home / "audit.log")]
    assert [(each["nick"], each["request"], each["exit"]) for each in audit] == [
        ("ana", request, status) for request, (status, _) in requests.items()
    ]
    assert all(each["refused"] for each in audit)
    assert not os.path.exists("owned")


def test_as_a_login_shell_it_believes_only_what_sshd_has_forced(site, gk, home):
    forced = admin("authorized-keys").stdout.split('"')[1]
    bare = {"HOME": "."}
    assert (
        "ana" in gk("gk-shell", "-c", forced, env={**bare, "SSH_ORIGINAL_COMMAND": "debug"}).stdout
    )
    # The same words, typed by someone whose key has no forced command.
    assert "There is no shell here" in gk("gk-shell", "-c", forced, env=bare).stdout
    assert "belongs to no scientist" in gk("gk-shell", "-c", "status", status=77).stderr
    gk("gk-shell", "-c", "touch owned", status=77)
    through_sh = subprocess.check_output(
        ["sh", "-c", forced], env={"SSH_ORIGINAL_COMMAND": "debug"}
    )
    assert b"lab" in through_sh


def test_the_profile_can_be_changed(site):
    seen = json.loads(ask("ana", "profile --json name=Ana María email=ana@example.org").stdout)
    assert (seen["name"], seen["email"], seen["apps"]) == (
        "Ana María",
        "ana@example.org",
        ["lab/echo", "lab/cat"],
    )


def test_a_wait_ends_when_its_client_has_gone(site, home):
    job = send("ana")
    environment = {**os.environ, "SSH_ORIGINAL_COMMAND": f"wait {job}"}
    with subprocess.Popen(
        command_line("gk-shell", "ana"),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as shell:
        shell.stdout.close()
        wait_until(lambda: shell.poll() is not None)
    assert "cut" in lines_in(home / "audit.log")[-1]


@pytest.mark.slow
def test_sql_sees_only_ones_own_rows(site):
    mine, _ = send("ana"), send("ben", options="--name secret")
    drain()
    for table in ("jobs", "workunits", "attempts", "events"):
        column = "id" if table == "jobs" else "job"
        assert (
            ask("ana", f"sql --json SELECT DISTINCT {column} AS j FROM {table}").stdout
            == f'{{"j": "{mine}"}}\n'
        )
    # An error raised on a hidden row would give it away.
    oracle = (
        "select 1 from jobs where abs(case when name = 'secret' then -9223372036854775807 - 1 end)"
    )
    assert ask("ana", f"sql {oracle}").stdout == "1\n"
    write(site.layout.home + "/gridkit.conf", "[shell]\nsql_rows = 3")
    assert "3 rows" in ask("ana", "sql select * from events", status=2).stderr
    write(site.layout.home + "/gridkit.conf", "[shell]\nsql_time = 1")
    forever = (
        "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"
    )
    assert "limit of 1 s" in ask("ana", f"sql {forever}", status=2).stderr


@pytest.mark.parametrize(
    "query",
    ["delete from jobs", "attach 'x' as y", "vacuum into 'x'", "pragma database_list", "create temp table t(a)",
     "select * from scientists", "select * from site.jobs", "select * from pragma_database_list", "select 1; select 2",
     "select load_extension('x')", "select zeroblob(900000000) || 'x'", ""],
)  # fmt: skip
def test_sql_does_nothing_else(site, query):
    with pytest.raises(GridError):
        run_query(site.layout.store, "ana", query, 5, 10)
    assert not os.path.exists("x")


def test_sql_has_its_memory_cap_without_sqlites_own(site, tmp_path):
    """Before 3.31, SQLite ignores the pragma as it does any that it does not know."""
    write(
        "old/sitecustomize.py",
        """import sqlite3, functools
class Old(sqlite3.Connection):
    def execute(self, sql, *values):
        return super().execute(sql.replace("hard_heap_limit", "unknown"), *values)
sqlite3.connect = functools.partial(sqlite3.connect, factory=Old)""",
    )
    old = {"PYTHONPATH": str(tmp_path / "old")}
    query = "sql select length(zeroblob(%d) || 'x') is null as n"
    assert "too much memory" in ask("ana", query % 500e6, env=old, status=2).stderr
    ask("ana", query % 20e6, env=old)


@pytest.mark.slow
def test_the_names_of_ibercivis(site):
    mine, others = send("ana"), send("ben")
    for verb in ("listarcola", "sig_job ana", "status_job", f"status_job_dos ana {mine}", "msql ro select id from jobs"):  # fmt: skip
        said = ask("ana", verb).stdout
        assert (mine in said, others in said) == (True, False), verb
    assert mine in ask("ana", "msql ro", b"select id from jobs").stdout
    for request in ("msql rw delete from jobs", "msql ro delete from jobs"):
        ask("ana", request, status=77)
    ask("cy", "listarcola", status=77)
    ask("ana", f"eliminar ben {others}", status=2)
    ask("ana", "update_user weight=9", status=2)
    assert "Ana Gil" in ask("ana", "update_user ana name=Ana Gil").stdout
    ask("ana", "verificador", packed(ECHO))
    ask("ana", "verificador_new", packed({"job.jdl": "Executable = "}), status=2)
    ask("ana", f"move ana 1 {mine}")
    assert "no failed workunits" in ask("ana", f"relanzar {mine}").stdout
    ask("ana", f"eliminar ana {mine}")
    assert [job.id for job in site.every_job()] == [others]


def test_any_request_is_parsed_or_refused():
    rng = random.Random(5)
    pieces = [
        *VERBS,
        *" \t'\"\\;|$`=-\n\0é",
        "--json",
        "--priority",
        "--wire",
        "--",
        "../x",
        "\udc80",
        " ",
        " ",
    ]
    parsed = 0
    for _ in range(20000):
        text = rng.choice(["", *VERBS]) + " " + "".join(rng.choices(pieces, k=rng.randint(0, 6)))
        try:
            request = parse_request(text)
        except GridError as refusal:
            assert str(refusal).isprintable()
            continue
        parsed += 1
        assert request.verb in VERBS.values()
        assert {f"--{name}" for name in request.options} <= request.verb.options.keys()
        assert "".join(request.operands).replace("\t", "").isprintable()
    assert parsed > 2000


@pytest.mark.slow
def test_words_in_the_place_of_ids_reach_only_ones_own_jobs(site):
    mine, theirs = (send(nick, options=f"--name={nick}s") for nick in ("ana", "ben"))
    for word in ("bens", theirs[:20]):
        assert f"there is no job {word}\n" in ask("ana", f"erase {word}", status=2).stderr
    ask("ana", "retry --set Deadline=2h --set 'Rank=1 + 1' anas")
    assert 'changed: Deadline="2h"; Rank=1 + 1' in ask("ana", f"log {mine[:20]}").stdout
    ask("ana", "erase last")
    assert "you have none" in ask("ana", "erase last", status=2).stderr
    assert theirs in ask("ben", "status last").stdout

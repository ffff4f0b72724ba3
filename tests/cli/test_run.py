"""The main job, through gk-run."""

import os
import pty
import signal
from pathlib import Path

import pytest
from sites import (
    Background,
    admin,
    assert_nothing_left,
    lines_in,
    processes_of,
    records,
    script,
    shell_job,
    tree,
    write,
)
from support import HANG_SECONDS, PATIENCE, ROOT, read_terminal, wait_until


@pytest.mark.slow
def test_the_readme_example_counts_the_primes(gk, home):
    example = ROOT / "conf/examples/primes/primes.jdl"
    folder = gk("gk-run", example, timeout=HANG_SECONDS).stdout.strip()
    counts = [int(Path(f"{folder}/{index}/stdout").read_text()) for index in range(100)]
    assert (counts[0], sum(counts)) == (78498, 5761455)
    assert Path(f"{folder}/0/widest-gap.txt").read_text() == "492113 492227\n"
    assert_nothing_left(home)


def test_every_attribute_of_a_plain_job(gk):
    write("data/a.dat", "A")
    write("data/b.dat", "B")
    write("in.txt", "from stdin\n")
    script("before.sh", 'echo "before $1" > order')
    script("after.sh", "echo after >> order")
    job = shell_job(
        """
        cat - a.dat b.dat; echo "|$1|$2|$GREETING|$TWICE|$LITERAL"; echo oops >&2; echo main >> order
        mkdir -p deep/er && echo 1 > deep/er/x.csv && echo 2 > y.csv
        """,
        """
        Arguments = "'one arg' two"; StdInput = "in.txt"; StdOutput = "out.txt"; StdError = "err.txt";
        Environment = {"GREETING=hi there", "TWICE=$GREETING ${GREETING}", "LITERAL='$HOME'"};
        InputSandbox = {"job.sh", "data/*.dat", "in.txt", "before.sh", "after.sh"};
        Prologue = "before.sh"; PrologueArguments = "it"; Epilogue = "after.sh";
        OutputSandbox = {"out.txt", "order", "*.csv", "deep", "a.dat"};
        """,
    )
    assert gk("gk-run", "--output", "out", job).stderr == ""
    printed = "from stdin\nAB|one arg|two|hi there|hi there hi there|$HOME\n"
    assert tree("out/0") == {
        "stdout": printed,
        "out.txt": printed,
        "stderr": "oops\n",
        "order": "before it\nmain\nafter\n",
        "y.csv": "2\n",
        "deep/er/x.csv": "1\n",
        "a.dat": "A",
    }


def test_each_workunit_has_a_fresh_scratch_folder_that_is_cleaned(gk):
    body = """ls -A; stat -c %a .; test -s .BrokerInfo || exit; echo "$PWD" >&2
        mkdir -p locked/in .hidden; chmod 0 locked/in locked
        case $GRIDKIT_INDEX in *3) chmod 777 .;; *7) rm .BrokerInfo;; esac"""
    gk("gk-run", "--output", "out", shell_job(body, "Parameters = 30;"))
    assert {Path(f"out/{at}/stdout").read_text() for at in range(30)} == {
        ".BrokerInfo\njob.sh\n700\n"
    }
    folders = {Path(f"out/{at}/stderr").read_text().strip() for at in range(30)}
    assert len(folders) == 30
    assert not any(map(os.path.exists, folders))


def test_a_failure_shows_its_status_and_stderr_and_is_not_retried(gk, tmp_path):
    body = f"echo $1 >> {tmp_path}/runs; [ $1 != 2 ] || {{ seq 500 >&2; echo broke >&2; exit 7; }}"
    job = shell_job(body, 'Parameters = 4; Arguments = "_PARAM_"; RetryCount = 3;')
    errors = gk("gk-run", "--output", "out", job, status=1).stderr
    assert "3 of 4 workunits done" in errors
    assert "workunit 2: exit status 7" in errors
    assert errors.endswith("| 500\n    | broke\n")
    assert sorted(lines_in("runs")) == ["0", "1", "2", "3"]
    assert len(lines_in("out/2/stderr")) == 501


@pytest.mark.parametrize(
    ("role", "counts", "runs", "cause"),
    [
        ("Prologue", "ShallowRetryCount = 2; RetryCount = 5;", 3, "shallow retry count (2)"),
        ("Prologue", "ShallowRetryCount = -1; RetryCount = 1;", 2, "hit job retry count (1)"),
        ("Epilogue", "RetryCount = 99;", 11, "epilogue: exit status 1; hit job retry count (10)"),
    ],
)
def test_retry_counts_are_extra_attempts(gk, tmp_path, role, counts, runs, cause):
    failing = script("fail.sh", f"echo x >> {tmp_path}/runs; exit 1")
    job = write("job.jdl", f'Executable = "/bin/true"; {role} = "{failing}"; {counts}')
    assert cause in gk("gk-run", job, status=1).stderr
    assert len(lines_in("runs")) == runs


def test_a_job_may_ask_for_its_own_failures_to_be_retried(gk, tmp_path):
    body = f"echo x >> {tmp_path}/runs; echo try $(wc -l < {tmp_path}/runs); [ $(wc -l < {tmp_path}/runs) = 3 ]"
    gk("gk-run", "--output", "out", shell_job(body, "RetryOnFailure = true;"))
    assert tree("out") == {"0/stdout": "try 3\n", "0/stderr": ""}


def test_a_job_that_matches_nothing_says_why_and_does_not_hang(gk):
    job = write(
        "job.jdl", 'Executable = "/bin/true"; Requirements = other.GlueCEInfoTotalCPUs > 99999;'
    )
    done = gk("gk-run", job, status=1)
    assert "GlueCEInfoTotalCPUs > 99999" in done.stderr
    assert done.stdout == ""
    gk("gk-dispatch", "--drain")


def test_the_local_ce_publishes_this_machine(gk):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    clauses = (
        f"other.GlueCEInfoTotalCPUs == {len(os.sched_getaffinity(0))}",
        f"other.GlueHostMainMemoryRAMSize == {memory}",
        "other.GlueHostProcessorLoadLast1Min >= 0",
        "other.GlueCEPolicyMaxCPUTime > 2880",
        # True only while the CE is not full, which must not count as matching nothing.
        "other.GlueCEStateFreeCPUs > 0",
    )
    text = f'Executable = "/bin/true"; Parameters = 20; Requirements = {" && ".join(clauses)};'
    assert (
        gk("gk-match", write("job.jdl", text + 'VirtualOrganisation = "any";')).stdout == "local\n"
    )
    gk("gk-run", "job.jdl")


@pytest.mark.parametrize(("slots", "cpus", "most"), [(3, 1, 3), (4, 2, 2)])
def test_slots_and_cpu_number_bound_what_runs_at_once(gk, tmp_path, slots, cpus, most):
    # The first stay until all that may run have come, and then give one more the time to show up.
    body = f"""cd {tmp_path}; echo 1 >> log
        until [ $(grep -cx 1 log) -ge {most} ]; do sleep 0.01; done
        sleep 0.2; echo -1 >> log; echo $GRIDKIT_CPUS"""
    gk(
        "gk-run",
        "--slots",
        slots,
        "--output",
        "out",
        shell_job(body, f"Parameters = 6; CpuNumber = {cpus};"),
    )
    steps = list(map(int, lines_in("log")))
    assert max(sum(steps[:at]) for at in range(len(steps))) == most
    assert lines_in("out/5/stdout") == [str(cpus)]


def test_the_broker_chooses_between_configured_ces(gk):
    admin("ce add fast --slots 8 --tag GEANT4 --attribute Speed=9")
    admin("ce add slow --slots 8 --tag GEANT4 --attribute Speed=2")
    admin("ce add private --slots 8 --tag GEANT4 --attribute Speed=99 --vo cms")
    wants = """Parameters = 4; VirtualOrganisation = "atlas"; Rank = other.Speed;
        Requirements = Member("GEANT4", other.GlueHostApplicationSoftwareRunTimeEnvironment);"""
    gk("gk-run", "--output", "out", shell_job("echo $GRIDKIT_CE", wants))
    assert set(tree("out").values()) == {"fast\n", ""}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_every_process_of_the_job(gk, home, tmp_path, number):
    body = f"sleep 600 & setsid sleep 600 & echo partial | tee half; echo up >> {tmp_path}/up; wait"
    job = shell_job(body, 'Parameters = 9; OutputSandbox = "half";')
    with Background("gk-run", "--slots", 2, "--output", "out", job) as run:
        wait_until(lambda: len(lines_in("up")) == 2)
        assert run.stop(number) == 128 + number
    assert not [line for line in processes_of(home).values() if "sleep" in line]
    (record,) = records("gk-status")
    assert (record["state"], record["counts"]["cancelled"]) == ("cancelled", 9)
    assert tree("out/0") == {"stdout": "partial\n", "stderr": ""}
    assert_nothing_left(home)


def test_a_job_that_is_erased_under_gk_run_ends_it(gk, tmp_path):
    with Background("gk-run", shell_job(f"touch {tmp_path}/up; sleep 600")) as run:
        wait_until(Path("up").exists)
        gk("gk-erase", records("gk-status")[0]["id"])
        run.process.wait(PATIENCE)
    assert (run.process.returncode, "there is no job" in run.stderr) == (2, True)


def test_progress_is_shown_on_a_terminal(gk):
    ours, theirs = pty.openpty()
    job = write("job.jdl", 'Executable = "/bin/true"; Parameters = 7;')
    with Background("gk-run", job, stderr=theirs) as run:
        os.close(theirs)
        assert "[####################] 7/7 done" in read_terminal(ours).decode()
        assert run.process.wait() == 0


def test_earlier_results_are_neither_mixed_in_nor_lost(gk):
    gk("gk-run", "--output", "out", shell_job("echo old", "Parameters = 3;"))
    write("out/2024/notes.txt", "mine")
    job = shell_job("echo new")
    assert "--force" in gk("gk-run", "--output", "out", job, status=2).stderr
    gk("gk-run", "--output", "out", "--force", job)
    assert tree("out") == {"0/stdout": "new\n", "0/stderr": "", "2024/notes.txt": "mine"}


def test_a_wildcard_brings_back_an_input_folder_only_if_something_in_it_changed(gk):
    for path in ("case/results/log", "tables/a", "code/lib/m.py"):
        write(path, "0\n")
    body = "echo $GRIDKIT_WAVE >> case/results/log; mkdir -p code/lib/__pycache__"
    more = 'InputSandbox = {"job.sh", "case", "tables", "code"}; Waves = 3;'
    gk("gk-run", "--output", "out", shell_job(body, more))
    assert tree("out/0") == {"case/results/log": "0\n1\n2\n3\n", "stdout": "", "stderr": ""}


@pytest.mark.parametrize("more", ["", "Parameters = 2;"])
def test_a_wildcard_brings_back_an_input_that_took_anothers_place(gk, more):
    for name in ("a", "b", "c", "d"):
        write(name, name)
    body = "rm a; cp -pL b a; mv c moved; echo hidden > .state"
    more += 'InputSandbox = {"job.sh", "a", "b", "c", "d"}; OutputSandbox = "*";'
    gk("gk-run", "--output", "out", shell_job(body, more))
    files = {name: text for name, text in tree("out/0").items() if text}
    assert files == {"a": "b", "moved": "c", ".state": "hidden\n"}


def test_a_value_never_runs_on_into_the_syntax_beside_it(gk):
    write("n.csv", "n\n0\n1\n2\n")
    text = """Executable = "/bin/echo"; ParameterTable = "n.csv"; OutputSandbox = "r";
        Environment = {"P=p", "Q=$P{{n}}${{n}}", "S0=s", "S1=s", "S2=s"};
        Arguments = "${S{{n}}} $Q $P{{n}} \\"$P{{n}}\\" $(({{n}}>1)) ${{n}} {{n}}>r";"""
    gk("gk-run", "--output", "out", write("job.jdl", text))
    assert [lines_in(f"out/{n}/r") for n in range(3)] == [
        [f"s p{n}${n} p{n} p{n} {int(n > 1)} ${n} {n}"] for n in range(3)
    ]


def test_an_output_folder_that_is_a_file_is_named(gk):
    gk("gk-run", "--output", "out", shell_job("true"))
    (job,) = records("gk-status")
    assert "job.sh" in gk("gk-output", "--dir", "job.sh", job["id"], status=2).stderr


def test_outputs_never_follow_a_link_out_and_missing_ones_are_named(gk):
    secret = write("secret", "hidden")
    body = f"ln -s {secret} leak; mkdir d e; ln -s {secret} d/leak; mkfifo pipe; echo 1 > d/r; echo 2 > e/r; ln -s d/r ok"
    job = shell_job(body, 'OutputSandbox = {"leak", "d", "pipe", "absent", "*/r", "ok"};')
    assert "output missing" in gk("gk-run", "--output", "out", job, status=1).stderr
    assert tree("out/0") == {
        "stdout": "",
        "stderr": "",
        "d/r": "1\n",
        "r": "1\n",
        "r.2": "2\n",
        "ok": "1\n",
    }
    assert records("gk-status")[0]["failures"][0]["detail"] == "leak, pipe, absent"


def test_programs_that_cannot_start_are_explained(gk):
    Path("dos.sh").write_bytes(b"#!/bin/sh\r\necho hi\r\n")
    job = write("job.jdl", 'Executable = "dos.sh"; ShallowRetryCount = 0;')
    assert "Windows line ends" in gk("gk-run", job, "dos.sh", status=2).stderr
    write("bare.sh", "echo no first line\n")
    gk("gk-run", "--output", "out", write("job.jdl", 'Executable = "bare.sh";'), "bare.sh")
    assert lines_in("out/0/stdout") == ["no first line"]


def test_a_workunit_gets_no_secrets_and_default_signals(gk, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush")
    gk("gk-run", "--output", "out", shell_job("yes | head -1; env"))
    assert "hush" not in tree("out")["0/stdout"]
    assert f"PATH={os.environ['PATH']}" in lines_in("out/0/stdout")
    assert lines_in("out/0/stderr") == []


def test_a_job_that_a_shutdown_would_cut_off_says_so(gk, monkeypatch):
    monkeypatch.setenv("MACHINEFEATURES", str(write("node/shutdowntime", "1000000000\n").parent))
    assert "shutdown" in gk("gk-run", shell_job("true"), status=1).stderr

"""gk-run --resume."""

import csv
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from sites import Background, admin, drain, lines_in, shell_job, submit, tree, write
from support import wait_until

from gridkit.cli.resume.matching import pair
from gridkit.cli.resume.named_files import Marker
from gridkit.jobs.results import reuse

slow = pytest.mark.slow


@pytest.fixture
def ran(tmp_path_factory, monkeypatch):
    """What has been added to the file $RAN since the last call."""
    path = tmp_path_factory.mktemp("ran") / "ran"
    monkeypatch.setenv("RAN", str(path))

    def since():
        lines = lines_in(path)
        path.write_text("")
        return sorted(lines)

    return since


def sweep(more=""):
    body = f'echo $1 >> {os.environ["RAN"]}; [ $1 != bad ] && echo "$1 $(cat ref)" | tee made'
    return shell_job(
        body,
        f"""Arguments = "{{{{x}}}}"; ParameterTable = "t.csv";
        InputSandbox = {{"job.sh", "ref"}}; {more}""",
    )


def printed(folder="out"):
    with open(f"{folder}/index.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["state"] == "done"]
    return [Path(f"{folder}/{row['index']}/stdout").read_text().strip() for row in rows]


def test_rows_are_known_by_content(gk, ran):
    write("ref", "r")
    write("t.csv", "x\na\nbad\nc\ngone\n")
    gk("gk-run", "--output", "out", sweep(), status=1)
    ran()
    write("t.csv", "x\nc\nb\na\na\n")
    said = gk("gk-run", "--resume", "--output", "out", sweep('Deadline = "1h";')).stderr
    assert ran() == ["a", "b"]
    assert "reused 2 of 4 workunits; running 2" in said
    assert printed() == ["c r", "b r", "a r", "a r"]
    (aside,) = Path("out").glob(".replaced-by-*")
    assert tree(aside)["3/made"] == "gone r\n"
    table = gk("gk-output", "--table", "last").stdout.splitlines()
    assert table[:3] == ["index,x,state,output", "0,c,done,c r", "1,b,done,b r"]


@slow
def test_changed_inputs_and_lost_results_run_again(gk, ran):
    write("ref", "r")
    write("t.csv", "x\na\nb\nc\n")
    folder = gk("gk-run", job := sweep()).stdout.strip()
    ran()
    write("ref", "r")
    assert "nothing to run" in gk("gk-run", "--resume", job).stderr
    os.remove(f"{folder}/1/made")
    gk("gk-erase", gk("gk-status", "--json").stdout.split('"')[3])
    gk("gk-run", "--resume", job)
    assert ran() == ["b"]
    write("ref", "s")
    assert gk("gk-run", "--resume", job).stdout.strip() == folder
    assert (ran(), printed(folder)) == (["a", "b", "c"], ["a s", "b s", "c s"])


@slow
def test_a_workunit_that_uses_its_index_is_another_when_it_moves(gk, ran):
    command = "--", "sh", "-c", "echo {} >> $RAN; echo {#} {}"
    gk("gk-run", "--each", "a", "b", "c", *command)
    ran()
    assert gk("gk-run", "--resume", "--each", "a", "c", *command).stdout == "1 a\n2 c\n"
    assert ran() == ["c"]


@slow
def test_in_place_the_files_that_the_words_name_count(gk, ran):
    for name in ("a.in", "b.in", "c.in", "db/ref.1"):
        write(name, "x\n")
    body = "echo {} >> $RAN; echo {} >> log; : db/ref; mkdir -p res; echo y >> {}; cp {} res/{.}"
    words = "--each", "*.in", "--", "sh", "-c", body
    gk("gk-run", *words)
    ran()
    os.remove("log")
    gk("gk-run", "--resume", *words)
    assert ran() == []  # though each has rewritten its input
    os.remove("res/a")
    write("b.in", "new\n")
    gk("gk-run", "--resume", *words)
    assert (ran(), tree("res")["b"]) == (["a.in", "b.in"], "new\ny\n")
    assert [path.read_text() for path in Path().glob(".replaced-by-*/res/*")] == ["x\ny\n"]
    write("db/ref.1", "other\n")
    gk("gk-run", "--resume", *words)
    assert ran() == ["a.in", "b.in", "c.in"]


@slow
def test_a_changed_node_reruns_with_what_depends_on_it(gk, ran):
    def dag(split, other):
        nodes = {
            "split": (f"echo 1 > c1; echo {split} > c2", ""),
            "other": (f"echo {other}", ""),
            "map": ("cat _PARAM_ > sum", 'ForEach = "node:split/c*";'),
            "reduce": ("cat map/*/sum", 'InputSandbox = "node:map/sum";'),
        }
        text = "".join(
            f"""{name} = [Command = {{"sh", "-c", "echo {name} >> {os.environ["RAN"]}; {body}"}};
            {more}];"""
            for name, (body, more) in nodes.items()
        )
        write("dag.jdl", f'Type = "dag"; Nodes = [{text}];')
        return "--output", "out", "dag.jdl"

    gk("gk-run", *dag(2, 0))
    ran()
    gk("gk-run", "--resume", *dag(2, 1))
    assert (ran(), tree("out")["map/1/sum"]) == (["other"], "2\n")
    shutil.rmtree("out/reduce")
    gk("gk-run", "--resume", *dag(2, 1))
    assert (ran(), tree("out")["reduce/stdout"]) == (["reduce"], "1\n2\n")
    gk("gk-run", "--resume", *dag(3, 1))
    assert (ran(), tree("out")["reduce/stdout"]) == (["map", "map", "reduce", "split"], "1\n3\n")


@slow
def test_it_adds_waves(gk, ran):
    body = f"""echo $GRIDKIT_WAVE | tee -a {os.environ["RAN"]} part$GRIDKIT_WAVE >> state"""
    more = 'OutputSandbox = {"state", "part$GRIDKIT_WAVE"}; Waves = %d;'
    gk("gk-run", "--output", "out", shell_job(body, more % 3))
    ran()
    gk("gk-run", "--resume", "--output", "out", shell_job(body, more % 5))
    parts = {f"part{wave}": f"{wave}\n" for wave in range(1, 6)}
    assert ran() == ["4", "5"]
    assert tree("out/0") == {"stdout": "", "stderr": "", "state": "1\n2\n3\n4\n5\n", **parts}


@slow
def test_it_waits_for_a_detached_run(gk, ran):
    body = "echo {} >> $RAN; until [ -e $RAN.go ]; do sleep 0.05; done; echo {}"
    words = "--each", "a", "b", "--", "sh", "-c", body
    gk("gk-run", "--detach", *words)
    with Background("gk-run", "--resume", *words) as resume:
        assert "waiting for the earlier gk-run" in resume.process.stderr.readline()
        write(os.environ["RAN"] + ".go", "")
        assert resume.process.stdout.read() == "a\nb\n"
    assert ran() == ["a", "b"]


@slow
def test_it_is_the_one_command_after_a_kill_at_any_moment(gk, ran):
    generator, values = random.Random(15), [f"v{at}" for at in range(30)]
    write("ref", "r")
    write("t.csv", "\n".join(["x", *values[:10]]))
    began = time.monotonic()
    gk("gk-run", "--output", "out", job := sweep())
    seconds = time.monotonic() - began
    for _ in range(8):
        write("t.csv", "\n".join(["x", *(rows := generator.sample(values, 20))]))
        with Background("gk-run", "--resume", "--output", "out", job) as run:
            time.sleep(seconds * generator.uniform(0.3, 1.3))
            run.stop(signal.SIGKILL)
    gk("gk-run", "--resume", "--output", "out", job)
    assert printed() == [f"{value} r" for value in rows]
    assert {*os.listdir("out")} >= {"index.csv", *map(str, range(20))}
    assert sum(name.isdecimal() for name in os.listdir("out")) == 20


@slow
def test_what_had_finished_before_a_kill_is_reused(gk, ran):
    body = "echo {} >> $RAN; [ {} = a -o -e $RAN.go ] || sleep 60; echo {}"
    words = "--slots", "1", "--each", "a", "b", "--", "sh", "-c", body
    with Background("gk-run", *words) as run:
        assert run.process.stdout.readline() == "a\n"
        wait_until(lambda: "b" in lines_in(os.environ["RAN"]))
        run.stop(signal.SIGKILL)
    ran()
    write(os.environ["RAN"] + ".go", "")
    assert (gk("gk-run", "--resume", *words).stdout, ran()) == ("a\nb\n", ["b"])


@pytest.mark.parametrize("seed", range(20))
def test_pairs_have_one_key_and_no_result_serves_twice(seed):
    generator = random.Random(seed)

    def entries():
        return [
            [
                generator.choice("abcdef"),
                generator.choice("xy"),
                "",
                (),
                generator.choice([None, [1]]),
            ]
            for _ in range(generator.randrange(12))
        ]

    new, old = entries(), entries()
    pairs = pair(new, old)
    assert len(set(pairs.values())) == len(pairs)
    for at, theirs in pairs.items():
        is_single = [sum(each[0] == new[at][0] for each in side) for side in (new, old)] == [1, 1]
        assert new[at][0] == old[theirs][0]
        assert new[at][1] == old[theirs][1] or is_single
    for at in set(range(len(new))) - set(pairs):
        assert all(old[each][:2] != new[at][:2] for each in {*range(len(old))} - {*pairs.values()})
    job_id = "20270104-dge2bt6nv3cje"
    written = reuse.entries_for((reuse.SAME, job_id, *each) for each in sorted(pairs.items()))
    stretches = reuse.read_entries(written)
    assert {ours + n: at + n for ours, count, _, _, at in stretches for n in range(count)} == pairs


@slow
def test_another_scientists_results_are_not_reused(gk, ran):
    admin("scientist add ana")
    admin("grant ana default")
    text = f'Command = {{"sh", "-c", "echo x >> {os.environ["RAN"]}"}};'
    earlier = submit(write("first.jdl", text))
    drain()
    reusing = write("second.jdl", f'{text} ReusedResults = "same {earlier} 0:0:1";')
    ran()
    for owner, expected in (((), []), (("--owner", "ana"), ["x"])):
        submit(*owner, reusing)
        drain()
        assert ran() == expected


def program(path, body):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    os.chmod(path, 0o755)


@slow
def test_the_variables_and_programs_that_a_script_uses_count(gk, ran, monkeypatch):
    program("job.sh", 'echo $1 >> "$RAN"; echo $SEED $TERM > /dev/null; echo $SEED; exec tool')
    for version in "12":
        program(f"v{version}/tool", f"echo v{version}")
    path = os.environ["PATH"]

    def resume(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return gk("gk-run", "--resume", "--each", "a", "--", "./job.sh").stdout.split(), ran()

    here = os.getcwd()
    assert resume(SEED="1", PATH=f"{here}/v1:{path}") == (["1", "v1"], ["a"])
    assert resume(TERM="other", UNUSED="x", PATH=f"{here}/v1:/none:{path}") == (["1", "v1"], [])
    assert resume(SEED="2") == (["2", "v1"], ["a"])
    assert resume(PATH=f"{here}/v2:{path}") == (["2", "v2"], ["a"])
    assert resume(LC_COLLATE="POSIX") == (["2", "v2"], ["a"])


@slow
def test_the_files_that_a_script_names_count_but_not_its_log(gk, ran):
    program("job.sh", 'echo $1 | tee -a log >> "$RAN"; . "$(dirname "$0")/lib.sh"')
    program("lib.sh", "cat ref")
    write("ref", "1")
    write("log", "old\n")
    words = "gk-run", "--resume", "--each", "a", "b", "--", "./job.sh"
    assert (gk(*words).stdout, ran()) == ("11", ["a", "b"])
    write("log", "")
    assert (gk(*words).stdout, ran()) == ("11", [])
    write("ref", "2")
    assert (gk(*words).stdout, ran()) == ("22", ["a", "b"])


@slow
def test_a_shared_file_counts_in_the_folder_of_the_workunits_own(gk, ran):
    os.mkdir("d")
    for name in ("a.in", "b.in", "ref"):
        write(f"d/{name}", "1")
    command = "--", "sh", "-c", "echo {/.} >> $RAN; cat {}; cd d; cat r?f"
    words = "gk-run", "--resume", "--each", "d/*.in", *command
    gk(*words)
    ran()
    write("d/b.in", "2")
    write("d/c.in", "3")
    assert (gk(*words).stdout, ran()) == ("112131", ["b", "c"])
    write("d/ref", "0")
    assert (gk(*words).stdout, ran()) == ("102030", ["a", "b", "c"])


@slow
@pytest.mark.parametrize(
    ("value", "script"),
    [("@", "cat {}_R*.fq"), ("@", 'cat "$0"_R1.fq'), ("if=@_R1.fq", "dd status=none {}")],
)
def test_the_files_that_a_value_stands_for_count(gk, value, script):
    write("a_R1.fq", "1")
    write("b_R1.fq", "2")
    values = [value.replace("@", each) for each in "ab"]
    words = "gk-run", "--resume", "--each", *values, "--", "sh", "-c", script
    words += ("{}",) * ("$0" in script)
    assert gk(*words).stdout == "12"
    write("b_R1.fq", "3")
    write("a.notes", "no workunit has read this")
    done = gk(*words)
    assert (done.stdout, "reused 1 of 2" in done.stderr) == ("13", True)


def test_a_change_is_seen_though_size_and_time_stay(tmp_path):
    (folder := tmp_path / "d").mkdir()
    for path, text in ((folder / "x", "1"), (tmp_path / "y", "2")):
        path.write_text(text)
        os.utime(path, ns=(5, 5))
    (link := tmp_path / "link").symlink_to(folder / "x")
    before = {path: Marker([]).mark(str(path), hashed=True) for path in (link, folder)}
    link.unlink()
    link.symlink_to(tmp_path / "y")
    assert Marker([]).again(str(link), before[link])[0]
    (tmp_path / "y").rename(folder / "x")
    assert Marker([]).again(str(folder), before[folder])[0]


def test_a_folder_too_large_to_check_counts_as_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("gridkit.cli.resume.named_files._MOST_IN_A_FOLDER", 4)
    (folder := tmp_path / "d").mkdir()
    (folder / "loop").symlink_to(".")
    for names, counts_as_changed in (("ab", False), ("cd", True)):
        for name in names:
            (folder / name).touch()
        before = Marker([]).mark(str(folder), hashed=True)
        assert Marker([]).again(str(folder), before)[0] == counts_as_changed


@slow
def test_data_outside_a_sandbox_counts(gk, ran):
    write("data", "1")
    job = shell_job(f"echo x | tee -a {os.environ['RAN']}; cat {os.getcwd()}/data", "")
    for data, expected in (("1", ["x"]), ("1", []), ("2", ["x"]), ("2", [])):
        write("data", data)
        gk("gk-run", "--resume", "--output", "out", job)
        assert (ran(), printed()) == (expected, [f"x\n{data}"])


@slow
def test_a_variable_that_only_the_program_reads_counts_once_it_is_named(gk, monkeypatch):
    words = "--resume", "--env", "BLASTDB", "--", "sh", "-c", "env | grep ^BLAST"
    for value, summary in (("one", "no earlier run"), ("one", "nothing to"), ("two", "changed")):
        monkeypatch.setenv("BLASTDB", value)
        done = gk("gk-run", *words)
        assert done.stdout == f"BLASTDB={value}\n"
        assert summary in done.stderr


@slow
def test_waves_start_again_if_the_program_reads_how_many_there_are(gk):
    body, more = "echo $((120 / GRIDKIT_WAVES)) >> steps", 'OutputSandbox = "steps"; Waves = %d;'
    gk("gk-run", "--output", "out", shell_job(body, more % 2))
    gk("gk-run", "--resume", "--output", "out", shell_job(body, more % 3))
    assert lines_in("out/0/steps") == ["40"] * 3


@slow
def test_an_output_is_moved_away_when_a_variable_has_changed(gk, monkeypatch):
    words = "--each", "a", "b", "--", "sh", "-c", "[ -e {}.out ] || echo {} $SEED > {}.out"
    for seed in "12":
        monkeypatch.setenv("SEED", seed)
        gk("gk-run", "--resume", "--output", "out", *words)
        assert lines_in("a.out") == [f"a {seed}"]
    gk("gk-run", "--resume", "--output", "out", "--each", "a", "--", "cat", "{}.out")
    assert printed() == ["a 2"]  # another command's input stays


@slow
def test_another_command_keeps_its_input_although_it_names_all_the_old_paths(gk):
    write("a.txt", "2\n1\n")
    words = "gk-run", "--resume", "--output", "out", "--each", "a", "--", "sort"
    gk(*words, "{}.txt", "-o", "{}.sorted")
    gk(*words, "{}.txt", "{}.sorted", "-o", "{}.both")
    assert lines_in("a.both") == ["1", "1", "2", "2"]


@slow
def test_a_row_keeps_its_input_although_it_names_the_old_paths_the_other_way(gk):
    write("a", "data\n")
    for row in ("a,b", "b,a"):
        table = write("rows.csv", f"from,to\n{row}\n")
        gk("gk-run", "--resume", "--table", table, "--", "cp", "{{from}}", "{{to}}")
    assert lines_in("a") == lines_in("b") == ["data"]


@slow
def test_an_output_is_moved_away_when_a_value_of_its_row_has_changed(gk):
    body = "[ -e {{name}}.out ] || echo {{k}} > {{name}}.out"
    for value in "23":
        table = write("rows.csv", f"name,k\nu,1\nv,{value}\n")
        gk("gk-run", "--resume", "--table", table, "--", "sh", "-c", body)
        assert lines_in("u.out") + lines_in("v.out") == ["1", value]


@slow
def test_a_file_that_the_command_names_for_any_row_stays_for_the_next_row(gk):
    for step in ("touch", "cat"):
        gk("gk-run", "--resume", "--each", step, "--", "env", "{}", "db")

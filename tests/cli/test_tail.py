"""gk-tail's choices and notes. backends/test_tail.py follows a workunit on each kind of CE."""

import os
import pty
import random
import subprocess
import sys
from pathlib import Path

import minishell
import pytest
from sites import Background, admin, drain, shell_job, submit, write
from support import PATIENCE, command_line, read_terminal, wait_until

from gridkit.bundle import questions
from gridkit.bundle.questions import Question, Questions, parse_answer, parse_question


def until(name):
    return f"until [ -e {Path.cwd()}/{name} ]; do sleep .02; done"


@pytest.mark.parametrize("seed", range(5))
def test_answers_passed_through_a_relay_add_up_to_the_output(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(questions, "CHUNK", 7)
    chance, written, read = random.Random(seed), b"", b""
    os.mkdir("far")
    near, far = Questions(str(tmp_path)), Questions("far")
    near.ask(name := Question(3, 0, (0, 0), 0).name)
    with open("stdout", "ab+", buffering=0) as file:
        for turn in range(1, 400):
            if turn < 100 and chance.random() < 0.3:
                written += (more := chance.randbytes(chance.randrange(12)))
                file.write(more)
            if chance.random() < 0.7:
                assert not far.answer(4, 99, (file.fileno(), None))
                far.answer(3, 99, (file.fileno(), None))
            if chance.random() < 0.7:
                for asked, data in far.exchange(near.pending()).items():
                    near.put_answer(asked, data)
            if answer := parse_answer(near.answer_to(name)):
                read += answer.chunks[0]
                near.withdraw(name)
                near.ask(name := Question(3, answer.attempt, (len(read), 0), turn).name)
    assert read == written != b""
    assert len(os.listdir(far.path)) == 1


@pytest.mark.parametrize("text", ["", "../x", "1_2_3_4", "1_2_3_-2_0", "1_2_3_4_ 5", "9" * 5000])
def test_what_is_no_question_or_answer_is_passed_over(text):
    assert parse_question(text) is None
    assert parse_answer(text.encode()) is None
    assert parse_answer(b"1 0 0 9\nshort") is None


@pytest.mark.slow
def test_a_workunit_that_is_over_shows_its_end(gk):
    body = "seq 30; printf '\\033[2J%s\\r\\377\\n' $1; exit $(($1 == 1))"
    job = submit(shell_job(body, 'Arguments = "_PARAM_"; Parameters = 3;'))
    drain(status=1)

    def tail(*words):
        return subprocess.run(
            command_line("gk-tail", job, *words), capture_output=True, check=False
        )

    chosen = tail()
    assert (chosen.returncode, chosen.stdout.count(b"\n")) == (1, 9)
    assert chosen.stdout.endswith(b"30\n\033[2J1\r\377\n")
    assert b"following workunit 1 " in chosen.stderr and b"exit status 1" in chosen.stderr
    assert b"--all" in chosen.stderr
    whole = tail("2", "--all")
    assert (whole.returncode, whole.stdout.count(b"\n"), whole.stderr) == (0, 31, b"")
    assert "its last is 2" in gk("gk-tail", job, "3", status=2).stderr
    ours, theirs = pty.openpty()
    subprocess.run(command_line("gk-tail", "-n", "2", job, "0"), stdout=theirs, check=True)
    os.close(theirs)
    assert read_terminal(ours).decode() == "?[2J0\r\n\ufffd\r\n"


@pytest.mark.slow
def test_it_waits_for_the_start_and_tells_of_each_new_attempt_and_wave():
    here = Path.cwd()
    body = f"""echo >> {here}/runs; n=$(wc -l < {here}/runs); echo run $n
        {until("seen.$n")}; echo end $n; [ $n != 1 ]"""
    job = submit(shell_job(body, "Waves = 2; RetryOnFailure = true;"))
    with Background("gk-tail", job) as tail:
        assert "has not started" in tail.process.stderr.readline()
        with Background("gk-dispatch", "--drain"):
            shown = []
            for line in tail.process.stdout:
                shown.append(line)
                Path(f"seen.{line.split()[1]}").touch()
            assert tail.process.wait() == 0
        notes = tail.process.stderr.read()
    assert [each for each in shown if each != "end 1\n"] == [
        *("run 1\n", "run 2\n", "end 2\n", "run 3\n", "end 3\n")
    ]
    assert "attempt 1 has ended (exit status 1), and workunit 0 starts again\n" in notes
    assert "| end 1\n" in notes
    assert "wave 1 is done" in notes


@pytest.mark.slow
def test_a_closed_pipe_ends_it_and_leaves_no_question(home):
    job = submit(shell_job(f"echo first; {until('seen')}"))
    with Background("gk-dispatch", "--drain") as dispatcher:
        tail = subprocess.Popen(command_line("gk-tail", job), stdout=subprocess.PIPE)
        assert tail.stdout.readline() == b"first\n"
        wait_until(lambda: list(home.glob("bundles/*/questions/*")))
        tail.stdout.close()
        tail.wait(PATIENCE)
        assert not list(home.glob("bundles/*/questions/*"))
        Path("seen").touch()
        assert dispatcher.process.wait(PATIENCE) == 0


@pytest.mark.slow
def test_the_minishell_shows_only_ones_own_and_is_safe_for_a_terminal(gk, home, monkeypatch):
    admin("app add default printf /usr/bin/printf")
    for nick in ("ana", "ben"):
        admin(f"scientist add {nick} --key", write(f"{nick}.pub", minishell.public_key(nick)))
        admin(f"grant {nick} default")
    files = {"job.jdl": r"""Executable = "printf"; Arguments = "'\\033c\\n'";"""}
    job = minishell.ask("ana", "submit", minishell.packed(files)).stdout.strip()
    drain()
    assert minishell.ask("ana", f"tail {job}").stdout == "?c\n"
    assert "there is no job" in minishell.ask("ben", f"tail {job} 0", status=2).stderr
    monkeypatch.setenv("BROKERS", str(home.parent))
    monkeypatch.setenv("GRIDKIT_SSH", f"{sys.executable} {minishell.__file__}")
    assert gk("gk-tail", f"{job}@ana@{home.name}", "0").stdout == "\033c\n"

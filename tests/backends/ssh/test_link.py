"""Logging in, backing off, and what is made of the far end's answers."""

import ast
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import time

import pytest
from sites import script, write
from support import wait_until

from gridkit.backends.batch.place import LinkCut, LinkDown, Orders, no_progress
from gridkit.backends.batch.runner_code import sources_of
from gridkit.backends.batch.tree_stream import write_trees
from gridkit.backends.ssh import link, login, start
from gridkit.backends.ssh.far_host import FarHost
from gridkit.base.unix.programs import ProgramFailed

# It answers each call with the next of the given values.
LIAR = """
import json, os, struct, sys
read = sys.stdin.buffer.read
print("<gridkit ready>", flush=True)
read(int(read(9)))
answers = json.load(open("answers"))
while head := read(8):
    text, _ = map(read, struct.unpack("!II", head))
    if text and (call := json.loads(text))[1] and answers:
        answer = answers.pop(0)
        text = json.dumps([call[0], *answer]).encode()
        os.write(1, answer.encode("latin-1") if type(answer) is str else
            struct.pack("!II", len(text), 1) + text + b"x")
"""


@pytest.mark.parametrize(
    "shell", ["sh", *(pytest.param(x, marks=pytest.mark.slow) for x in ("bash", "tcsh"))]
)
def test_a_preamble_and_a_chatty_login_are_harmless_in_any_shell(far, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    preamble = "echo '<gridkit' \"ready>\"; cat\nexport SAID='it'\\''s 100% é! \\n $x'"
    place = far(shell=shutil.which(shell), preamble=preamble).place
    assert place.variables(["SAID", "GRIDKIT_HOME"]) == {"SAID": "it's 100% é! \\n $x"}
    assert place.run(["/bin/cat"], {}, 60, stdin="é\n") == "é\n"
    with pytest.raises(ProgramFailed, match="sh: no"):
        place.run(["/bin/sh", "-c", "echo no; exit 1"], {}, 60)


def test_a_host_without_python_is_told_how_to_get_one(far):
    os.mkdir("bin")
    host = far(path=os.path.abspath("bin"))
    with pytest.raises(LinkDown, match=r"no Python 3\.9.*--preamble 'module load python'"):
        host.place.user()
    os.symlink(sys.executable, "python3.12")
    host.options["preamble"] = f"PATH={os.getcwd()}"
    place = host.another()
    assert place.python() == os.path.realpath(sys.executable)
    place.link.close()


def test_a_refusal_is_remembered_by_other_processes_and_ever_longer(far, monkeypatch):
    host, now, tried = far(refusals={"": "me@far: Permission denied (publickey)."}), time.time(), []
    for minute in range(60):
        monkeypatch.setattr(time, "time", lambda minute=minute: now + 61 * minute)
        with pytest.raises(LinkDown, match="ssh far: me@far: Permission denied"):
            host.another().user()
        tried += [minute] * (len(host.ssh.logins()) - len(tried))
    assert tried == [0, 1, 5, 20, 50]
    assert {"-oBatchMode=yes", "-oControlMaster=no"} < set(host.ssh.logins()[0])


@pytest.mark.slow
def test_both_ends_give_up_on_a_silent_link(far, monkeypatch):
    class OnceStarted(link.Channel):
        """The far end says nothing while it compiles its code, which takes as long as it takes."""

        def receive(self):
            self._poller.poll()
            self.receive = super().receive
            return self.receive()

    monkeypatch.setattr(link, "Channel", OnceStarted)
    monkeypatch.setattr(link, "SILENCE", 2)
    host = far(cuts=[["down", 10_000]], stalls=True)
    process = int(host.place.run(["/bin/sh", "-c", "sleep 2.5; echo $PPID"], {}, 60))
    with pytest.raises(LinkDown):
        host.place.run(["/usr/bin/seq", "10000"], {}, 60)
    wait_until(lambda: not is_running(process) and not host.place.link.login.pause()[0])
    host.place.run(["/bin/true"], {}, 60)  # the new far end has started
    with pytest.raises(LinkDown, match="silent") as raised:
        # It stays, since one thread of the far end could answer before another takes the signal.
        host.place.run(["/bin/sh", "-c", "kill -STOP $PPID; exec sleep 20"], {}, 60)
    assert not isinstance(raised.value, LinkCut)  # which would not count as the CE's trouble


@pytest.mark.slow
def test_an_agent_ends_the_ssh_of_the_one_before_it_and_nothing_else(far):
    host = far(counts=True)  # so that the stand-in stays, as ssh does
    host.place.link.login.make()
    links = [link.Link(host.place.link.login, is_agents=True) for _ in range(3)]

    def log_in(each):
        return int(FarHost(each).run(["/bin/sh", "-c", "echo $PPID"], {}, 60))

    left, own = log_in(links[0]), log_in(host.place.link)
    log_in(links[1])
    wait_until(lambda: not is_running(left))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        write(links[0].login.ssh_pid, str(stranger.pid))
        log_in(links[2])
    assert stranger.returncode == 0 and is_running(own)
    for each in links:
        each.close()


def is_running(process):
    state = subprocess.run(["ps", "-ostat=", str(process)], capture_output=True, check=False).stdout
    return state[:1] not in (b"", b"Z")


def lying(far, monkeypatch, *answers):
    with open("answers", "w") as file:
        json.dump(answers, file)
    host = far()
    with open("liar.py", "w") as file:
        file.write(LIAR)
    monkeypatch.setenv(
        "GRIDKIT_SSH", str(script("liar", f"exec {sys.executable} -IS liar.py").resolve())
    )
    return host.place


SIGHTING = {
    "exists": True, "claimant": "", "is_recalled": False, "is_finished": False, "started": 0,
    "current": None, "pulse": 0, "reports": [],
}  # fmt: skip


def test_a_sighting_with_any_wrong_field_is_refused(far, monkeypatch):
    chance, wrong = random.Random(1), [-1.5, {}, [[]], [None]]
    bad = [[{**SIGHTING, key: chance.choice(wrong)}] for key in SIGHTING]
    bad += [[], [SIGHTING] * 2, [{**SIGHTING, "started": 10**30}], [{**SIGHTING, "more": 1}]]
    answers = [["result", {"seconds": 0.0, "sightings": each}] for each in (*bad, [SIGHTING])]
    place, orders = lying(far, monkeypatch, *answers), [Orders(path="/x")]
    for _ in bad:
        with pytest.raises(LinkDown, match="garbled"):
            place.visit(orders, no_progress)
    assert list(map(vars, place.visit(orders, no_progress))) == [SIGHTING]


@pytest.mark.parametrize(
    "answer",
    [
        struct.pack("!II", 1 << 31, 0).decode("latin-1"),
        struct.pack("!II", 3, 0).decode() + "{{{",
        struct.pack("!II", 100_000, 0).decode("latin-1") + "[" * 100_000,
        ["failure", "no list"],
        ["other", 1],
        ["result", 1],
    ],
    ids=["huge", "no JSON", "deep", "failure", "kind", "type"],
)
def test_what_is_no_answer_is_refused(far, monkeypatch, answer):
    with pytest.raises(LinkDown, match="garbled"):
        lying(far, monkeypatch, answer).user()


@pytest.mark.parametrize(
    "items",
    [
        [["0/../../out", 0o100644, 0, 1], 1],
        [["other", 0o100644, 0, 1], 1],
        [["0", 0o120777, 0, 1], 1],
        [["0/\0", 0o100644, 0, 1], 1],
        [["0", 0o100644, 1 << 70, 1], 1],
        [["0", 0o100644, 0, 0], 1],
        [["0", 0o100644, 0, 1 << 60]],
    ],
    ids=["outside", "unasked", "link", "nul", "time", "longer", "vast"],
)
def test_a_stream_of_results_writes_only_what_was_asked_for(far, monkeypatch, items):
    place = lying(far, monkeypatch, ["result", None], ["result", [*items, None]])
    os.makedirs("site/into")
    with pytest.raises(OSError, match=r"garbled|leaves its folder|No space"):
        write_trees("site/into", place.get("/x", ["0"], "partial", no_progress))
    assert os.listdir("site") == ["into"] and set(os.listdir("site/into")) <= {"0"}


@pytest.mark.parametrize("parts", [start._SERVER, start._SERVER + start._WORKSTATION])
def test_the_code_that_is_sent_has_what_it_imports_at_once(parts):
    sources = sources_of(parts)
    needed = {
        node.module.replace(".", "/")
        for code in sources.values()
        for node in ast.parse(code).body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gridkit")
    }
    assert [x for x in needed if not {f"{x}.py", f"{x}/__init__.py"} & sources.keys()] == []


@pytest.mark.parametrize(
    ("pattern", "account", "wanted"),
    [
        ("{account}@host", "gk-ann", "gk-ann@host"),
        ("{account}@host:22", "", "host:22"),
        ("me@host", "", "me@host"),
    ],
)
def test_the_sites_own_login_leaves_the_account_to_ssh(pattern, account, wanted):
    assert login.destination(pattern, account) == wanted


def test_the_headers_of_large_files_are_handed_on_and_not_gathered(far, monkeypatch):
    """The caller counts them, and stops at more than were reported."""
    headers = [["0", 0o100644, 0, 1 << 30]] * 100
    place = lying(far, monkeypatch, ["result", None], ["result", headers], ["result", "garbled"])
    stream = place.get("/x", ["0"], "partial", no_progress)
    assert next(stream).size == 1 << 30
    stream.close()

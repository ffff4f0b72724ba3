import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from sites import Background, admin, script, shell_job, write
from support import ROOT

from gridkit.base.errors import TryLater
from gridkit.node import scratch
from gridkit.node.validation import is_system


@pytest.mark.parametrize(
    ("tmpdir", "start", "need", "chosen"),
    [
        ("job", "start", None, "job"),
        ("job", "start", 5 << 30, "start"),
        ("missing", "start", None, "start"),
        ("tmp", "start", None, "start"),
        ("tmp", "start", 1 << 20, "tmp"),
        ("tmp", "start", 1 << 30, "start"),
        ("", "home", None, "tmp"),
        ("", "home", 1 << 30, "home"),
        ("", "job", 5 << 30, None),
    ],
)
def test_where_scratch_goes(tmp_path, monkeypatch, tmpdir, start, need, chosen):
    for name in ("job", "start", "tmp", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / start)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", tmpdir and str(tmp_path / tmpdir))
    monkeypatch.setattr(scratch, "_SHARED", str(tmp_path / "tmp"))

    def disk(path):
        return SimpleNamespace(
            f_frsize=1 << 30, f_blocks=9, f_bavail=2 if path[-3:] == "job" else 9
        )

    monkeypatch.setattr(os, "statvfs", disk)
    if chosen:
        folder = scratch.make_scratch(need)
        assert os.path.dirname(folder) == str(tmp_path / chosen)
        assert os.stat(folder).st_mode & 0o777 == 0o700
    else:
        with pytest.raises(TryLater, match="only 2,048 MiB free"):
            scratch.make_scratch(need)


def test_a_command_runs_there_and_leaves_nothing(gk, tmp_path, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    script("work", 'mkdir a; touch a/b; chmod 0 a; [ "$TMPDIR" = "$(pwd)" ] && echo "$1"; exit 3')
    assert gk("gk-scratch", "--need", "1M", "--", "./work", "--keep", status=3).stdout == "--keep\n"
    gk("gk-scratch", "no-such-program", status=127)
    command = ["sh", "-c", "echo up; exec sleep 60"]
    with Background("gk-scratch", *command) as running:
        assert running.process.stdout.readline() == "up\n"
        assert running.stop(signal.SIGTERM) == 143
    assert os.listdir(tmp_path) == ["work"]
    assert os.path.isdir(gk("gk-scratch").stdout.strip())


def test_a_node_earns_only_the_tags_whose_needs_it_meets(gk):
    text = f"""\ufeffPrograms = sh; ls\r
        [Tag VO-a-1.0]\r
        libraries = libm.so.6\r
        architecture = {os.uname().machine}, vax\r
        free-space = 1 MB, 1K in /\r
        [tag VO-b]\r
        programs = no-such\r
        libraries = libnosuch.so.1\r
        files = /no/such file\r
        os = plan9 4\r
        free_space = 900000T\r
    """
    done = gk("gk-node-check", write("needs", text), status=1)
    assert done.stdout == "VO-a-1.0\n"
    lacking = ("program no-such", "libnosuch.so.1", "/no/such file", "plan9 4", "MiB free")
    assert [what in line for what, line in zip(lacking, done.stderr.splitlines())] == [True] * 5
    assert "did you mean programs" in gk("gk-node-check", write("x", "program=a"), status=2).stderr


def test_a_ce_publishes_the_tags_and_a_job_selects_by_them(gk):
    lines = gk("gk-node-check", "--json", ROOT / "conf/node/example.needs", status=1).stdout
    earned = [each["tag"] for each in map(json.loads, lines.splitlines()) if each["earned"]]
    admin("ce set local", *(f"--tag={tag}" for tag in earned))
    wish = 'Member("VO-lab-base", other.GlueHostApplicationSoftwareRunTimeEnvironment)'
    assert gk("gk-match", shell_job("true", f"Requirements = {wish};")).stdout == "local\n"


def test_a_system_is_known_by_its_name_or_its_kin():
    release = {"ID": "almalinux", "ID_LIKE": "rhel centos", "VERSION_ID": "9.4"}
    wanted = ("AlmaLinux", "rhel  9", "almalinux 9.4", "almalinux 9.40", "rhel 8", "debian")
    assert [is_system(each, release) for each in wanted] == [True] * 3 + [False] * 3


def test_the_nodes_commands_need_only_the_nodes_packages():
    modules = "machinefeatures jobfeatures timeleft scratch node_check proxy_renew".replace(
        " ", ",gridkit.cli.commands.node."
    )
    code = f"import sys,gridkit.node.runner.runner,gridkit.cli.commands.node.{modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    packages = {name.split(".")[1] for name in loaded if name.startswith("gridkit.")}
    assert packages <= {"base", "classad", "bundle", "node", "cli"}


def test_paths_in_a_list_may_hold_spaces_and_stand_in_quotes(gk, tmp_path):
    app = tmp_path / "my app/run it"
    script(app, "true")
    text = f"""[tag "VO-a"]
        programs = sh ls, {app} /bin/sh; "{app}"
        files = "{app}", '/etc'
        free_space = 1K IN "{app.parent}"
    """
    assert gk("gk-node-check", write("needs", text)).stdout == "VO-a\n"
    bare = write("needs", "[tag a]\nfree_space = 20")
    assert "needs a unit" in gk("gk-node-check", bare, status=2).stderr


def test_scratch_needs_no_current_directory(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert os.path.dirname(scratch.make_scratch(None)) == str(tmp_path)

"""A remote job's apps and scripts, on kernels with and without Landlock."""

import errno
import os
import pwd
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from backends.bed_slurm import StandInBed
from minishell import ask, packed
from sites import admin, drain, records, script, status, stdout_of, tree, write
from support import ROOT, command_line, run_command

from gridkit.base.unix import landlock, libc
from gridkit.node.confinement import confiner, mounts

pytestmark = pytest.mark.skipif(not landlock.abi(), reason="this kernel has no Landlock")


@pytest.fixture
def account(tmp_path, home, monkeypatch):
    """The site's account has a key, and the site a secret. ana may use the subproject default."""
    folder = tmp_path / "account"
    for path in (folder / ".ssh/id", folder / ".netrc", folder / "notes", folder / "work/data"):
        write(path, "canary").chmod(0o600)
    monkeypatch.setenv("HOME", str(folder))
    admin("scientist add ana")
    admin("grant ana default")
    write(home / "secret", "canary")
    return folder


def send(jdl, **files):
    return ask("ana", "submit", packed({"job.jdl": jdl, **files})).stdout.strip()


def shell_app(body, more=""):
    """Send a job whose app runs the commands in its input."""
    if not records("gk-admin", "app", "list"):
        admin("app add default sh /bin/sh")
    return send(f'Executable="sh"; Arguments="deck"; InputSandbox="deck"; {more}', deck=body)


def printed(job):
    drain()
    return stdout_of(job).split()


def without_landlock(name, *args):
    def hide():
        libc.call("prctl", 38, 1, 0, 0, 0)
        libc.deny_call(444, errno.ENOSYS)

    done = subprocess.run(
        command_line(name, *args), preexec_fn=hide, capture_output=True, text=True, check=False
    )
    assert "Traceback" not in done.stderr, done.stderr


def test_an_app_reads_and_writes_nothing_of_the_site(account, home, tmp_path):
    proxy = write(tmp_path / "x509up", "canary")
    closed = [home / "secret", account / ".ssh/id", account / "notes", proxy, "../../manifest.json",
              f"/proc/{os.getpid()}/environ", "/proc/$PPID/environ", f"/proc/$PPID/root{proxy}"]  # fmt: skip
    body = f"""for path in {" ".join(map(str, closed))}; do
            cat $path; ln $path stolen && echo linked; (echo x >> $path) && echo wrote
        done
        ls {home} {account} ..; rm {proxy}; touch {home}/new ../new $JOBFEATURES/new && echo made
        {sys.executable} -c 'import os; os.truncate("{proxy}", 0)'; echo end"""
    assert printed(shell_app(body)) == ["end"]
    assert proxy.read_text() == "canary"


def test_ordinary_programs_work(account):
    code = (
        "import multiprocessing as m, tempfile; tempfile.mkstemp(); print(m.Pool(1).map(abs, [-1]))"
    )
    body = f"""set -e; python3 -c '{code}'; bash -c 'cat <(echo pipe)' >> /dev/stdout
        head -c1 /dev/urandom > /dev/null; mkdir a; touch $TMPDIR/f; ln $TMPDIR/f a/f
        cat $JOBFEATURES/allocated_cpu; echo; id -un; touch $XDG_CACHE_HOME/x"""
    assert printed(shell_app(body)) == ["[1]", "pipe", "1", pwd.getpwuid(os.getuid()).pw_name]


def test_an_app_has_its_proxy_and_the_features_but_not_the_sites_key(account, home, monkeypatch):
    script("tools/myproxy-logon", 'printf "/CN=ana\\n43200\\n" > "${11}"')
    script("tools/grid-proxy-info", 'cat "$2"')
    key = write("tools/key", "canary")
    write(home / "proxy.conf", f"servers = s\ncertificate = {key}\n[owner ana]\nsubject = /CN=ana")
    monkeypatch.setenv("PATH", f"{key.parent}:{ROOT}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("MACHINEFEATURES", str(write("machine/total_cpu", "7\n").parent))
    body = f"cat $X509_USER_PROXY $MACHINEFEATURES/total_cpu {key}; gk-brokerinfo getCE"
    assert printed(shell_app(body, 'MyProxyServer = "s";')) == ["/CN=ana", "43200", "7", "local"]


def test_each_workunit_has_its_own_folders_and_shared_memory(account):
    if not mounts.can_mount():
        pytest.skip("this account may have no mount namespace")
    body = "find /dev/shm $TMPDIR -type f; echo x | tee /dev/shm/gridkit-test $TMPDIR/x"
    assert printed(shell_app(body, "Parameters = 3;")) == ["x"] * 3
    assert not os.path.exists("/dev/shm/gridkit-test")


@pytest.mark.skipif(landlock.abi() < 9, reason="an older Landlock leaves sockets open")
def test_an_app_reaches_no_process_or_socket_of_the_accounts(account, tmp_path_factory):
    named, abstract = str(tmp_path_factory.mktemp("s") / "s"), f"\0gridkit-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as one, socket.socket(socket.AF_UNIX) as other:
        for each, address in ((one, named), (other, abstract)):
            each.bind(address)
            each.listen()
        code = f"for each in {named, abstract}: print(socket.socket(1).connect_ex(each))"
        body = f'kill -0 $PPID && echo signalled; {sys.executable} -c "import socket\n{code}"'
        assert printed(shell_app(body)) == [str(errno.EACCES), str(errno.EPERM)]


@pytest.mark.parametrize("abi", [1, 2, 3, 5, 6])
def test_no_version_of_landlock_lets_a_file_be_emptied(abi, monkeypatch, tmp_path):
    abi = min(abi, landlock.abi())
    monkeypatch.setattr(landlock, "abi", lambda: abi)
    monkeypatch.setattr(mounts, "can_mount", lambda: False)  # Landlock alone must do it
    kept = write("kept", "whole")
    os.mkdir("own")
    code = "import os; open('own/new', 'w').truncate(1); os.truncate('kept', 0)"
    with confiner.Confiner([str(tmp_path)]).restriction(
        sys.executable, {}, {}, writes=["own"]
    ) as confine:
        done = subprocess.run(
            [sys.executable, "-c", code], preexec_fn=confine, capture_output=True, check=False
        )
    assert b"PermissionError" in done.stderr
    assert (kept.read_text(), Path("own/new").read_bytes()) == ("whole", b"\0")


@pytest.mark.parametrize(
    ("app", "data"),
    [("run", "table"), ("tool/run", "tool/t/table"), (".local/bin/run", ".local/lib/table")],
)
def test_an_app_in_the_accounts_home_has_its_files_and_no_others(account, app, data):
    write(account / data, "beside").chmod(0o644)
    write(account / ".local/share/keyring", "canary")
    body = f"cd {account}; cat {data} .ssh/id .netrc notes work/data .local/share/keyring; true"
    admin("app add default app", script(account / app, body))
    assert printed(send('Executable = "app";')) == ["beside"]


def test_an_app_beside_the_sites_home_cannot_look_into_it(account, home):
    write(home.parent / "table", "beside")
    body = f"cd {home.parent}; cat table home/secret; ls home; true"
    admin("app add default app", script(home.parent / "app", body))
    assert printed(send('Executable = "app";')) == ["beside"]


@pytest.mark.slow
def test_an_app_reads_no_backup_and_a_backups_app_not_the_original(account, home, monkeypatch):
    app = script("tool/run", f"cat {home}/secret; cd $(dirname $0); cat table */secret; true")
    write("tool/table", "beside")
    admin("app add default app", app)
    admin("backup tool/first")
    admin("backup tool/second")
    assert "would open" in admin("app set default app --readable tool/first/jobs", status=2).stderr
    assert printed(send('Executable = "app";')) == ["beside"]
    monkeypatch.setenv("GRIDKIT_HOME", str(app.parent / "second"))
    for other in (home, "tool/first"):
        assert "would open" in admin("app set default app --readable", other, status=2).stderr


needs_mounts = pytest.mark.skipif(not mounts.can_mount(), reason="no mount namespace is allowed")


def python_app(folder):
    write(folder / "helper.py", "WORD = 'imported'").chmod(0o644)
    code = f"""#!{sys.executable}
import helper, os
open("made", "w").write(helper.WORD)
print(open("made").read(), os.path.exists("../../manifest.json"))
print(*(name for _, folders, files in os.walk("{folder}") for name in folders + files))"""
    return write(folder / "sim.py", code, executable=True)


@pytest.mark.slow
@needs_mounts
@pytest.mark.parametrize("in_account", [True, False])
def test_python_imports_from_a_folder_that_holds_private_ones(account, home, in_account):
    app = python_app(account if in_account else home.parent)
    assert admin("app add default app", app).stderr == ""
    word, sees_manifest, *names = printed(send('Executable = "app";'))
    assert (word, sees_manifest) == ("imported", str(in_account))
    assert "helper.py" in names
    assert not {"secret", "store.db", "jobs", ".ssh", "id", "notes", "work"} & set(names)


@pytest.mark.slow
def test_the_administrator_is_told_of_modules_that_cannot_be_imported(account, home):
    assert "cannot import" in admin("app add default app", python_app(home)).stderr
    assert "cannot import" in admin("check").stdout
    assert admin("app set default app --trusted").stderr == ""


@pytest.mark.slow
@needs_mounts
def test_a_closed_module_is_imported_once_it_is_readable(account):
    app, module = python_app(account), account / "helper.py"
    module.chmod(0o600)
    assert f"cannot import {module}" in admin("app add default app", app).stderr
    assert admin("app set default app --readable", module).stderr == ""
    assert printed(send('Executable = "app";'))[0] == "imported"


@needs_mounts
def test_an_app_changes_no_mode_or_time_of_the_sites_files_or_the_keys(account, home):
    kept = [
        home / "secret",
        home / "store.db",
        home / "jobs",
        account / ".ssh",
        account / ".ssh/id",
    ]
    names = " ".join(map(str, [*kept, "../../../../secret"]))
    body = f"for each in {names}; do chmod 777 $each || touch -c $each || echo refused; done"
    assert printed(shell_app(body)) == ["refused"] * 6


@needs_mounts
@pytest.mark.slow
def test_an_app_has_terminals_of_its_own_and_no_others(account):
    ours = os.openpty()
    code = "import os; print(*os.listdir('/dev/pts'), os.ttyname(os.openpty()[1]))"
    seen = printed(shell_app(f'{sys.executable} -c "{code}"'))
    for each in ours:
        os.close(each)
    assert seen == ["ptmx", "/dev/pts/0"]


def test_without_landlock_check_tries_the_spare_accounts(account, tmp_path):
    admin("ce set local --launcher", logging_launcher(tmp_path))
    admin("check")
    assert not os.path.exists("launched")
    without_landlock("gk-admin", "check")
    assert Path("launched").read_text() == "gridkit-job1\n"


@pytest.mark.slow
def test_the_administrator_opens_folders_or_trusts_an_app(account, home, tmp_path):
    write("db/table", "table\n")
    os.mkdir("drop")
    body = f"cd {tmp_path}; cat db/table {home}/secret; touch db/new drop/new; true"
    job = shell_app(body)
    admin("app set default sh --readable db --writable drop")
    assert printed(job) == ["table"]
    assert (os.listdir("db"), os.listdir("drop")) == (["table"], ["new"])
    for private in (home, home / "jobs", home.parent, account, account / ".ssh", "/tmp", "/"):
        assert "would open" in admin("app set default sh --writable", private, status=2).stderr
    admin("app set default sh --trusted --readable none")
    (app,) = records("gk-admin", "app", "list")
    assert (app["trusted"], app["readable"], app["writable"]) == (True, [], [f"{tmp_path}/drop"])
    assert printed(shell_app(body)) == ["table", "canary"]


def test_a_local_job_is_not_confined(account, home):
    admin("app add default cat /bin/cat")
    write("job.jdl", f'Executable = "cat"; Arguments = "{home}/secret";')
    assert printed(run_command("gk-submit", "job.jdl").stdout.strip()) == ["canary"]


def test_the_runner_follows_no_link_for_the_app(account, home):
    stream = shell_app(f"rm -r d; ln -s {home} d", 'StdOutput = "d/secret";')
    names = shell_app(f"ln -s {home} d", 'OutputSandbox = {"d/*", "d"};')
    run_command("gk-dispatch", "--drain", status=None)
    assert "replaced the folder d with a link" in str(status(stream))
    assert "store.db" not in str(status(names))
    assert "canary" not in tree(home / "jobs").values()


def scripted(body, where="tools"):
    admin("app add default cat /bin/cat")
    admin("script add default make", script(f"{where}/make", body))
    return send("proyecto=default\nscript=make\nnwus=2\n", sent="sent\n")


MAKER = """cat sent > $TMPDIR/t; mv $TMPDIR/t made
    echo '{"args": ["made"], "inputs": ["made"]}'; echo $GRIDKIT_JOB_FILES/made"""


def test_a_script_has_the_jobs_folder_and_nothing_else(account, home):
    pry = f"cat {home}/secret {account}/notes >> sent; touch ../x && exit 1; ln -s / l && exit 1"
    assert printed(scripted(f"{pry}\n{MAKER}")) == ["sent", "sent"]


def test_without_landlock_a_job_waits_until_its_programs_are_trusted(account):
    job = scripted("echo sent; echo sent")
    without_landlock("gk-feed", "--once")
    for kind, name in (("script", "make"), ("app", "cat")):
        without_landlock("gk-dispatch", "--drain")
        assert f"the {kind} {name} cannot be confined" in status(job)["reason"]
        admin(f"{kind} set default {name} --trusted")
    without_landlock("gk-dispatch", "--drain")
    assert stdout_of(job) == "sent\nsent\n"


def logging_launcher(folder):
    launcher = script("launch", f'echo $1 >> {folder}/launched; shift; exec "$@"')
    return f"{launcher} {{account}}"


@pytest.mark.slow
def test_without_landlock_scripts_and_apps_go_through_the_launcher(account, tmp_path):
    admin("ce set local --launcher", logging_launcher(tmp_path))
    job = scripted(MAKER)
    without_landlock("gk-dispatch", "--drain")
    assert "no account gridkit-job1" in status(job)["reason"]
    admin("scientist set ana --account nobody")
    without_landlock("gk-dispatch", "--drain")
    assert stdout_of(job) == "sent\nsent\n"
    launches = Path("launched").read_text().split()
    assert len(launches) > 1
    assert set(launches) == {"nobody"}


@pytest.fixture
def cluster(account):
    bed = StandInBed()
    bed.add("ce")
    yield bed
    assert bed.leftovers() == []
    bed.close()


def old_kernels():
    """Have the nodes' Python find no Landlock."""
    body = f"""#!{sys.executable}
        import os, sys
        sys.path.insert(0, "{ROOT}")
        from gridkit.base.unix import libc
        libc.call("prctl", 38, 1, 0, 0, 0)
        libc.deny_call(444, {errno.ENOSYS})
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"""
    admin("ce set ce --python", write("python", body.replace("\n        ", "\n"), executable=True))


@pytest.mark.slow
def test_a_node_confines_an_app(cluster, home):
    body = f"cat {home}/secret {cluster.shared}/*/bundles/*/manifest.json; ls ../..; echo end"
    assert printed(shell_app(body)) == ["end"]


@pytest.mark.slow
def test_a_node_that_cannot_confine_hands_back_at_no_cost(cluster, tmp_path):
    old_kernels()
    admin("ce set ce --launcher", "false {account}")
    job = shell_app(f"echo ran | tee {tmp_path}/ran", "RetryCount = 0; ShallowRetryCount = 0;")
    run_command("gk-dispatch", "--drain", status=None)
    assert "ce matches, but the app sh cannot be confined" in status(job)["reason"]
    assert not os.path.exists("ran")
    admin("app set default sh --trusted")
    assert printed(job) == ["ran"]


@pytest.mark.slow
def test_a_node_without_landlock_uses_the_launcher(cluster, tmp_path):
    old_kernels()
    admin("ce set ce --launcher", logging_launcher(tmp_path))
    assert printed(scripted(MAKER)) == ["sent", "sent"]
    assert set(Path("launched").read_text().split()) == {"gridkit-job1"}

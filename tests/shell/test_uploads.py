import gzip
import io
import os
import random
import stat
import subprocess
import tarfile

import pytest
from minishell import ask, packed
from sites import admin, drain, status, stdout_of, write
from support import command_line, wait_until

from gridkit.base.errors import BadInput, GridError, NotAllowed
from gridkit.flow.intake import submit, uploads
from gridkit.shell.intake import unpack

JOB = {
    "job.jdl": 'Executable = "cat"; Arguments = "in.txt"; InputSandbox = "data/in.txt";',
    "data/in.txt": "hello\n",
}


def checked(site, files, nick="ana"):
    folder = f"upload-{os.urandom(4).hex()}"
    unpack(io.BytesIO(packed(files)), folder, 10**6, 100)
    return uploads.check_upload(site, nick, os.path.abspath(folder), {})


@pytest.mark.parametrize("form", ["gnu", "pax", "ustar"])
def test_what_tar_makes_is_taken(site, form):
    name = f"{'long' * 20}/{'é' * 30}.txt"
    write(f"job/{name}", "hello\n")
    write("job/job.jdl", f'Executable = "cat"; StdInput = "{name}"; InputSandbox = "{name}";')
    data = subprocess.check_output(["tar", "czf", "-", f"--format={form}", "-C", "job", "."])
    job = ask("ana", "submit", data).stdout.strip()
    drain()
    assert stdout_of(job) == "hello\n"


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"../x": ""}, "leads out"),
        ({"/tmp/x": ""}, "leads out"),
        ({"a\nb": ""}, "control characters"),
        ({"x": {"type": tarfile.SYMTYPE, "linkname": "/etc/passwd"}}, "neither a plain file"),
        ({"x": {"type": tarfile.LNKTYPE, "linkname": "job.jdl"}}, "neither a plain file"),
        ({"x": {"type": tarfile.FIFOTYPE}}, "neither a plain file"),
        ({"x": {"pax_headers": {"GNU.sparse.size": "9"}}}, "neither a plain file"),
        ({"./job.jdl": ""}, "twice"),
        ({"job.jdl/x": ""}, "twice"),
        ({"d/" * 60 + "x": ""}, "too deep"),
        ({"big": "0" * 20000}, "10,000 bytes"),
        ({f"{n}/x": "" for n in range(6)}, "10 files"),
    ],
)
def test_only_plain_files_with_safe_names_under_the_limits(tmp_path, extra, cause):
    with pytest.raises(BadInput, match=cause):
        unpack(io.BytesIO(packed({**JOB, **extra})), f"{tmp_path}/in", 10_000, 10)
    assert os.listdir(tmp_path) == ["in"]


def test_no_damaged_archive_gets_more_than_plain_files_in_its_folder(tmp_path):
    rng = random.Random(3)
    whole = packed({**JOB, "n" * 120: "x" * 600})
    plain = gzip.decompress(whole)[:4608] + bytes(1024)
    cases = [whole[:at] for at in range(len(whole))]
    for _ in range(700):
        changed = bytearray(plain)
        block = rng.randrange(9) * 512
        at = block + rng.choice(
            [0, 1, 3, 100, 124, 125, 134, 136, 156, 257, 345, rng.randrange(512)]
        )
        changed[at : at + 3] = rng.choice(
            [
                b"../",
                b"/\0\0",
                b"\xff\xff\xff",
                b"777",
                b"L\0\0",
                b"x\0\0",
                b"0 a",
                rng.randbytes(3),
            ]
        )
        changed[block + 148 : block + 156] = b" " * 8
        changed[block + 148 : block + 155] = b"%06o\0" % sum(changed[block : block + 512])
        cases.append(gzip.compress(changed, 1))
    taken = []
    for number, data in enumerate(cases):
        try:
            unpack(io.BytesIO(data), f"{tmp_path}/{number}", 10_000, 10)
            taken.append(number)
        except BadInput:
            continue
    assert taken
    assert min(taken) >= len(whole)  # none of those cut short
    assert len(os.listdir(tmp_path)) == len(cases)
    modes = {
        stat.filemode(path.lstat().st_mode) for path in tmp_path.rglob("*") if not path.is_dir()
    }
    assert modes <= {"-rw-r--r--", "-rwxr-xr-x"}


def test_an_upload_that_is_cut_off_stalls_or_is_killed_leaves_nothing(site, home, gk):
    data = packed(JOB)
    assert "cut short" in ask("ana", "submit", data[:-1], status=2).stderr
    write(home / "gridkit.conf", "[shell]\nupload_time = 1")
    environment = {**os.environ, "SSH_ORIGINAL_COMMAND": "submit"}
    options = {"env": environment, "stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command_line("gk-shell", "ana"), **options) as stalled:
        assert b"limit of 1 s" in stalled.stderr.read()
    (home / "gridkit.conf").unlink()  # or the next could give up before it is killed
    with subprocess.Popen(command_line("gk-shell", "ana"), **options) as killed:
        wait_until(lambda: list(home.glob("spool/partial/*/files")))
        killed.kill()
    gk("gk-feed", "--once")
    assert not list(home.glob("spool/*/*"))


def test_a_token_gives_one_job_or_none(site):
    job = ask("ana", "submit --token=a", packed(JOB)).stdout
    assert (
        ask("ana", "submit --token=a", packed(JOB)).stdout == ask("ana", "settle a").stdout == job
    )
    ask("ben", "settle a", status=1)
    assert "withdrawn" in ask("ben", "submit --token=a", packed(JOB), status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        'Executable = "/bin/sh";',
        'Executable = "mine"; InputSandbox = "mine";',
        'Executable = "{{p}}"; ParameterTable = "t.csv";',
        'Executable = "echo"; Prologue = "echo";',
        'Executable = "echo"; Epilogue = "/bin/sh";',
        'Executable = "echo"; Environment = "LD_PRELOAD=./mine";',
        'Executable = "cat"; StdInput = "/etc/passwd";',
        'Executable = "cat"; Arguments = "/etc/passwd";',
        'Executable = "cat"; Arguments = "--in=../../../store.db";',
        'Executable = "cat"; Arguments = "-vf/etc/passwd";',
        'Executable = "cat"; Arguments = "{{p}}"; ParameterTable = "t.csv";',
        'Executable = "cat"; OutputSandbox = "$HOME/.ssh/*";',
        'Executable = "cat"; OutputSandbox = "{{p}}"; ParameterTable = "t.csv";',
        'Nodes = {[Executable = "echo"], [Executable = "/bin/sh"]};',
        'Executable = "echo"; VirtualOrganisation = "cms";',
        'Executable = "echo"; VirtualOrganisation = "_PARAM_"; Parameters = {atlas, cms};',
        'Executable = "echo"; VOMS_FQAN = "/atlas/Role=production";',
        'Nodes = {[Executable = "echo"; VirtualOrganisation = "cms"]};',
        'Executable = "echo"; Subproject = "other";',
    ],
)
def test_submitting_is_no_login(site, text):
    with pytest.raises(NotAllowed):
        checked(site, {"job.jdl": text, "mine": "#!/bin/sh\n", "t.csv": "p\necho\n/bin/sh\n"})


@pytest.mark.parametrize(
    "entry", ["/etc/passwd", "../../../../../../../etc/passwd", "file:///etc/pass*", "$HOME", "~/"]
)
@pytest.mark.parametrize(
    "use",
    [
        'Executable = "cat"; InputSandbox = "%s";',
        'Nodes = {[File = "%s"]};',
        'Arguments = "_PARAM_"; ParameterFile = "%s";',
    ],
)
def test_a_job_cannot_name_the_brokers_files(site, use, entry):
    with pytest.raises(BadInput, match=r"there is no file|nothing matches"):
        checked(site, {"job.jdl": use % entry})


def test_an_upload_does_not_replace_an_app_and_ordinary_arguments_pass(site):
    text = 'Executable = "echo"; Arguments = "a/b 1/2 x=./y a..b"; VOMS_FQAN = "/atlas/uk";'
    submission = checked(site, {"job.jdl": text, "echo": "#!/bin/sh\necho mine\n"})
    submit.accept(site, submission)
    admin("ce set local --vo atlas")
    drain()
    assert stdout_of(submission.job.id) == "a/b 1/2 x=./y a..b\n"


def test_an_expression_that_changes_after_the_door_is_caught_when_it_is_sent(site):
    text = 'Parameters = 3; Executable = _PARAM_ == 1 ? "/usr/bin/id" : "echo";'
    submission = checked(site, {"job.jdl": text})
    submit.accept(site, submission)
    assert "not an app" in drain(status=1).stderr
    assert status(submission.job.id)["state"] == "held"


def test_ones_own_executables_need_the_grant_and_go_only_to_a_ce_with_a_launcher(site):
    admin("scientist set ana --account nobody")
    assert "each needs their own" in admin("scientist set ben --account nobody", status=2).stderr
    admin("scientist set ben --account root", status=2)
    own = {"job.jdl": 'Executable = "/usr/bin/id";'}
    with pytest.raises(GridError, match="grant"):
        checked(site, own, "ben")
    assert not checked(site, JOB).job.needs_own_account
    job = ask("ana", "submit", packed(own)).stdout.strip()
    assert "not set to run jobs under another account" in drain(status=1).stderr
    # A launcher that keeps the account, which is all that a test without root can have.
    admin("ce set local --launcher", "env ACCOUNT={account}", "--scratch", os.getcwd())
    drain()
    assert stdout_of(job).startswith("uid=")
    assert not [name for name in os.listdir() if name.startswith("gridkit-")]
    admin("ce set local --launcher", "false {account}")
    job = ask("ana", "submit", packed(own)).stdout.strip()
    drain(status=1)
    assert status(job)["failures"][0]["cause"].startswith("the CE's launcher started no runner")

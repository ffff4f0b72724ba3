"""gk-tail on every kind of CE whose runners can be followed."""

import json

from sites import write
from support import wait_until

# It goes on only once the follower has shown its first lines.
_APP = """echo first; echo warned >&2
until [ -e {folder}/seen ]; do sleep 0.1; done
seq 20000; printf last; printf bye >&2"""
_FOLLOW = """
import pathlib, subprocess, sys
tail = subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=-1, stderr=open("errors", "w"))
first = tail.stdout.readline()
status = [sys.executable, sys.argv[1].replace("gk-tail", "gk-status"), "--workunits", "--json"]
pathlib.Path("running").write_bytes(subprocess.check_output([*status, sys.argv[2]]))
pathlib.Path("seen").touch()
sys.stdout.buffer.write(first + tail.stdout.read())
sys.exit(tail.wait())
"""


def test_a_running_workunit_is_followed_to_its_end(bed):
    from concurrent.futures import ThreadPoolExecutor

    (ce,) = map(json.loads, bed.run("gk-admin", "ce", "list", "--json").stdout.splitlines())
    if ce["backend"] in ("boinc", "arc"):
        (bed.folder / "seen").touch()  # these show output only at the end
    job = bed.submit(_APP.format(folder=bed.folder), 'StdOutput = "out.txt";')
    program = write(bed.folder / "follow.py", _FOLLOW)
    with ThreadPoolExecutor() as pool:
        drained = pool.submit(bed.drain)
        try:
            shown = bed.run(program, bed.bin / "gk-tail", job, "--all").stdout
        finally:
            (bed.folder / "seen").touch()
        drained.result()
    assert shown == "first\n" + "".join(f"{at}\n" for at in range(1, 20001)) + "last"
    errors = (bed.folder / "errors").read_text().splitlines()
    assert [each for each in errors if not each.startswith("gk-tail:")] == ["warned", "bye"]
    print((bed.folder / "running").read_text())
    wait_until(lambda: bed.leftovers() == [])

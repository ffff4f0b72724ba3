"""gk-tail on every kind of CE whose runners can be followed."""

import json
from concurrent.futures import ThreadPoolExecutor

from sites import write
from support import wait_until

# It goes on only once the follower has shown its first lines.
_APP = """echo first; echo warned >&2
until [ -e {folder}/seen ]; do sleep 0.1; done
seq 20000; printf last; printf bye >&2"""
_FOLLOW = """
import json, pathlib, subprocess, sys
tail = subprocess.Popen([sys.executable, *sys.argv[1:]], stdout=-1, stderr=open("errors", "w"))
first = tail.stdout.readline()
status = [sys.executable, sys.argv[1].replace("gk-tail", "gk-status"), "--workunits", "--json"]
while b'"running"' in (said := subprocess.check_output([*status, sys.argv[2]])):
    if json.loads(said).get("node") or pathlib.Path("seen").exists():
        break
pathlib.Path("running").write_bytes(said)
pathlib.Path("seen").exists() or pathlib.Path("seen").touch()
sys.stdout.buffer.write(first + tail.stdout.read())
sys.exit(tail.wait())
"""


def test_a_running_workunit_is_followed_to_its_end(bed):
    (ce,) = map(json.loads, bed.run("gk-admin", "ce", "list", "--json").stdout.splitlines())
    if is_late := ce["backend"] in ("boinc", "arc"):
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
    record = json.loads((bed.folder / "running").read_text())
    assert is_late or (record["node"] and (record["batch_job"] or ce["backend"] == "local"))
    wait_until(lambda: bed.leftovers() == [])

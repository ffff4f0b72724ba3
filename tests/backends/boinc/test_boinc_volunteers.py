"""From icivis_send_job to the results, with nothing played: BOINC's server and two real clients."""

import json
import os
import time

import pytest
from servers.boinc_volunteers import ACCOUNT, VolunteerProject
from sites import script, tree, write

pytestmark = pytest.mark.boinc

# No two copies print the same. `early` stops after one wave, and `empty` leaves no output.
PROGRAM = """
echo "process $$"
echo "señal $1" >&2
[ "$1" = broken ] && exit 3
[ "$1" = crash ] && kill -SEGV $$
[ "$1" = empty ] || cat mesh >> state
[ "$1" = early ] && touch .finished
touch boinc_finish_called
"""
OUTPUT_TEMPLATE = """<output_template>
<file_info>
<name><OUTFILE_0/></name>
<generated_locally/>
<upload_when_present/>
<max_nbytes>9999</max_nbytes>
<url><UPLOAD_URL/></url>
</file_info>
<result>
<file_ref><file_name><OUTFILE_0/></file_name><open_name>state</open_name><copy_file/></file_ref>
</result>
</output_template>
"""
INPUT_TEMPLATE = """<input_template><workunit>
<rsc_fpops_est>1e9</rsc_fpops_est><rsc_memory_bound>1e8</rsc_memory_bound>
</workunit></input_template>
"""


@pytest.fixture
def project():
    built = os.environ.get("BOINC_PROJECT")
    assert built, "this test needs a BOINC project: make test-boinc BOINC_PROJECT=DIR"
    with VolunteerProject(built) as project:
        project.install()
        script(project.root / "bin/same", '[ $# = 2 ] && cmp "$1" "$2"')
        project.add_app("wrapped", PROGRAM, "sample_bitwise_validator", wrapped=True)
        project.add_app("bare", PROGRAM, "script_validator --compare_script same", wrapped=False)
        for app in ("wrapped", "bare"):
            write(project.root / f"templates/{app}_in", INPUT_TEMPLATE)
            write(project.root / f"templates/{app}_out", OUTPUT_TEMPLATE)
        project.open()
        set_up = f"""set -e
            gk-admin authorized-keys --install
            gk-admin subproject add lab
            gk-admin app add lab wrapped /bin/true
            gk-admin app add lab bare /bin/true
            gk-admin ce add volunteers --backend boinc --project {project.root} --max-errors 1 \
                --app lab/wrapped=wrapped --app lab/bare=bare
            gk-admin scientist add alice --key {project.home("alice")}/.ssh/id_ed25519.pub
            gk-admin grant alice lab"""
        project.sh(ACCOUNT, set_up)
        project.start_dispatcher()
        yield project


def test_jobs_with_waves_and_failures_come_back_from_a_quorum_of_two(project):
    home = project.home("alice")

    def as_scientist(line, status=0):
        return project.sh("alice", line, env={"GRIDKIT_BROKER": ACCOUNT}, status=status).stdout

    def send(app, lines, more):
        write(home / "lines", "\n".join(lines))
        text = f"proyecto=lab\napp={app}\nlines=lines\narguments=_PARAM_\ninputs=mesh\n{more}\n"
        write(home / "job.txt", text)
        return as_scientist("icivis_send_job alice 5 job.txt mesh lines").strip()

    def records(line):
        return list(map(json.loads, as_scientist(line, None).splitlines()))

    def have_ended():
        project.hurry()
        time.sleep(2)
        states = [each["state"] for each in records(f"gk-status --json {waves} {plain}")]
        return states == ["failed", "failed"]

    def endings(job):
        found = records(f"gk-status --json --workunits {job}")
        return [(each["state"], each["status"]) for each in found], found[-1]["detail"]

    write(home / "mesh", "m\n")
    waves = send("wrapped", ["broken", "whole", "early"], "waves=2")
    plain = send("bare", ["whole", "crash", "empty"], "retries=0")
    project.wait_for(have_ended, 600)

    assert endings(waves)[0] == [("failed", 3), ("done", 0), ("done", 0)]
    assert endings(plain) == (
        [("done", 0), ("failed", -11), ("failed", None)],
        "upload failure: state -161 (not found)\nseñal empty",
    )
    events = [each for job in (waves, plain) for each in records(f"gk-log --json {job}")]
    used = [each for each in events if each.get("verdict") == "done"]
    reported = project.sql("""SELECT hostid, cpu_time, peak_working_set_size
                              FROM workunit JOIN result ON result.id = canonical_resultid""")
    assert sorted(
        (e["node"], e["cpu_seconds"] or 0, e["peak_memory"] or 0) for e in used
    ) == sorted((f"host-{host}", float(cpu), float(peak)) for host, cpu, peak in reported)
    as_scientist(f"gk-output --dir waves {waves}; gk-output --dir plain {plain}", None)
    files = tree(home / "waves")
    assert (files["1/state"], files["2/state"]) == ("m\nm\n", "m\n")
    assert files["1/stdout"].startswith("process ")
    files = tree(home / "plain")
    assert (files["0/state"], files["0/stderr"]) == ("m\n", "señal whole\n")
    assert not files.get("0/stdout")

    valid = "SELECT count(DISTINCT hostid) FROM result WHERE validate_state = 1 GROUP BY workunitid"
    assert project.sql(valid) == [["2"]] * 4
    project.wait_for(lambda: not list(project.root.glob("download/*/gk-*")))

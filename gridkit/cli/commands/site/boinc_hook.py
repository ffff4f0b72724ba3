"""gk-boinc-hook: what BOINC's script_assimilator calls for each workunit that it has decided."""

from __future__ import annotations

import json
import os
import re
import shutil

from gridkit.backends.boinc.project import ENDING, Ending, Project, decoded, element, elements
from gridkit.base.errors import EXIT_OK, BadInput, printable
from gridkit.base.files import make_folder, remove_tree, sync, sync_all
from gridkit.base.units import parse_count
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say

_NO_VALID_RESULT = 32


def main(argv: list[str]) -> int:
    parser = Parser("gk-boinc-hook", "Keep a BOINC workunit's result for gridkit.")
    add = parser.add_argument
    add("--project", metavar="DIR", help="by default this folder or the one above it")
    add("--otherwise", metavar="PROGRAM", help="handles the workunits that are not gridkit's")
    add("--error", metavar="MASK", help="it has failed; then comes ID, or NAME ID BATCH")
    add("workunit", metavar="ID")
    add("paths", metavar="PATH", nargs="*", help="its output files")
    options = parser.parse_args(argv)
    words = [options.workunit, *options.paths]
    if options.error and len(words) not in (1, 3):  # BOINC's server 1.6 added NAME and BATCH
        raise BadInput("after --error MASK comes ID, or NAME ID BATCH")
    try:
        workunit = parse_count(words[1] if options.error and options.paths else words[0], 2**63)
    except ValueError as error:
        raise BadInput(f"the workunit's ID: {error}") from None
    paths = [] if options.error else options.paths
    here = "." if os.path.exists("config.xml") else ".."
    project = Project(os.path.abspath(options.project or os.getenv("BOINC_PROJECT_DIR") or here))
    name, ending, stderr = _look_up(project, workunit)
    inbox = project.inbox_of(name)
    if inbox:
        _keep(inbox, ending, stderr, paths)
    elif options.otherwise:
        failure = ["--error", options.error] if options.error else []
        os.execv(options.otherwise, [options.otherwise, *failure, *words])
    else:
        # BOINC is about to delete somebody's results.
        unclaimed = f"{project.root}/gridkit/unclaimed"
        make_folder(unclaimed)
        _keep(f"{unclaimed}/{workunit}", ending, stderr, paths)
        say(f"workunit {printable(name)} is not gridkit's; see {unclaimed}/{workunit}")
    return EXIT_OK


def _look_up(project: Project, workunit_id: int) -> tuple[str, Ending, str]:
    """A workunit's name, its ending, with `files` as they were uploaded, and its standard error."""
    rows = project.query(f"""
        SELECT workunit.name, canonical_resultid, error_mask,
            sent_time, elapsed_time, exit_status, hex(stderr_out), hex(xml_doc_in),
            cpu_time, peak_working_set_size, hostid
        FROM workunit LEFT JOIN result ON workunitid = workunit.id
            AND (result.id = canonical_resultid OR canonical_resultid = 0 AND outcome = 3)
        WHERE workunit.id = {workunit_id:d} ORDER BY result.id DESC LIMIT 1""")
    if not rows:
        return str(workunit_id), Ending(), ""
    name, canonical, mask, sent, elapsed, status, said, xml, cpu, peak, host = rows[0]
    ending = Ending(error_mask=0 if int(canonical) else int(mask) or _NO_VALID_RESULT)
    if sent == "NULL":
        return name, ending, ""
    ending.started, ending.seconds, ending.status = int(sent), float(elapsed), int(status)
    ending.cpu_seconds, ending.peak_memory, ending.host = float(cpu), float(peak), int(host)
    ending.files = {
        element(each, "open_name"): element(each, "file_name")
        for each in elements(decoded(xml), "file_ref")
    }
    message, stderr = _split_report(decoded(said))
    for known_as, uploaded in ending.files.items():
        message = message.replace(f"<file_name>{uploaded}</file_name>", known_as)
    message = " ".join(re.sub(r"</?(file_xfer_error|error_code)>", " ", message).split())
    ending.detail = f"{message[:500]}\n{stderr[-1000:]}".strip()
    return name, ending, stderr


def _split_report(report: str) -> tuple[str, str]:
    """A client's own messages, which come before or after it, and the app's standard error."""
    before, _, rest = report.partition("<stderr_txt>\n")
    text, found, after = rest.rpartition("\n</stderr_txt>")
    if not found:  # The scheduler has cut it short.
        text, after = rest, ""
    # The client writes each byte above 127 as &#N;, and leaves all else as it is.
    data = re.sub(
        rb"&#(12[89]|1[3-9]\d|2[0-4]\d|25[0-5]);", lambda n: bytes([int(n[1])]), text.encode()
    )
    return " ".join(elements(before + after, "message")), data.decode(errors="replace")


def _keep(inbox: str, ending: Ending, stderr: str, paths: list[str]) -> None:
    """BOINC deletes the files once the hook has succeeded, so they are on disk by then."""
    awaited, index = os.path.split(inbox)
    partial = f"{awaited}/.{index}.{os.urandom(6).hex()}"
    try:
        if not os.path.exists(inbox):
            _fill(partial, ending, stderr, paths)
            os.rename(partial, inbox)
        sync(awaited)
    except OSError:
        remove_tree(partial)
        # The folder goes when its workunits are cancelled, or their job is erased.
        if _exists(awaited) and not _exists(inbox):
            raise


def _fill(folder: str, ending: Ending, stderr: str, paths: list[str]) -> None:
    os.umask(0o007)  # the dispatcher may be another account of the project's group
    os.mkdir(folder)
    given = {os.path.basename(path): path for path in paths}
    kept: dict[str, str] = {}
    for known_as, uploaded in ending.files.items():
        if uploaded in given and _exists(given[uploaded]):
            kept[known_as] = str(len(kept))
            shutil.copyfile(given[uploaded], f"{folder}/{kept[known_as]}")
    if stderr and "stderr" not in kept:
        kept["stderr"] = "stderr"
        with open(f"{folder}/stderr", "w", encoding="utf-8") as file:
            file.write(stderr)
    ending.files = kept
    with open(f"{folder}/{ENDING}", "w", encoding="utf-8") as file:
        json.dump(vars(ending), file)
    sync_all([*(f"{folder}/{name}" for name in (*kept.values(), ENDING)), folder])


def _exists(path: str) -> bool:
    """A folder that may not be searched is an error, or results would be dropped unseen."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return False
    return True

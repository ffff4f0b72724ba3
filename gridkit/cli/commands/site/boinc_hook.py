"""gk-boinc-hook: what BOINC's script_assimilator calls for each workunit that it has decided."""

from __future__ import annotations

import json
import os
import re
import shutil

from gridkit.backends.boinc.project import ENDING, Ending, Project, decoded, element, elements
from gridkit.base.errors import EXIT_OK, printable
from gridkit.base.files import make_folder, remove_tree, sync, sync_all
from gridkit.base.units import whole_number
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say

_NO_VALID_RESULT = 32


def main(argv: list[str]) -> int:
    parser = Parser("gk-boinc-hook", "Keep a BOINC workunit's result for gridkit.")
    add = parser.add_argument
    add("--project", metavar="DIR", help="by default this folder or the one above it")
    add("--otherwise", metavar="PROGRAM", help="handles the workunits that are not gridkit's")
    add("--error", nargs=2, metavar=("MASK", "NAME"), help="the workunit has failed")
    add("workunit", metavar="ID", type=whole_number(1))
    add("paths", metavar="PATH", nargs="*", help="its output files; after --error, its batch")
    options = parser.parse_args(argv)
    here = "." if os.path.exists("config.xml") else ".."
    project = Project(os.path.abspath(options.project or os.getenv("BOINC_PROJECT_DIR") or here))
    name, ending, stderr = _look_up(project, options.workunit)
    inbox = project.inbox_of(name)
    if inbox:
        _keep(inbox, ending, stderr, [] if options.error else options.paths)
    elif options.otherwise:
        failure = ["--error", *options.error] if options.error else []
        words = [options.otherwise, *failure, str(options.workunit), *options.paths]
        os.execv(words[0], words)
    else:
        # BOINC is about to delete somebody's results.
        unclaimed = f"{project.root}/gridkit/unclaimed"
        make_folder(unclaimed)
        _keep(
            f"{unclaimed}/{options.workunit}",
            ending,
            stderr,
            [] if options.error else options.paths,
        )
        say(f"workunit {printable(name)} is not gridkit's; see {unclaimed}/{options.workunit}")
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
    from_client, _, text = decoded(said).partition("<stderr_txt>\n")
    stderr = re.sub(r"\n?</stderr_txt>[\s\]>]*\Z", "", text)
    ending.detail = f"{element(from_client, 'message')[:500]}\n{stderr[-1000:]}".strip()
    ending.files = {
        element(each, "open_name"): element(each, "file_name")
        for each in elements(decoded(xml), "file_ref")
    }
    return name, ending, stderr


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

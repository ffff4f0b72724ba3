"""Making, removing and sweeping jobs' feature folders, where no other user can mislead root."""

from __future__ import annotations

import os
import stat
import time

from gridkit.base.errors import BadInput, NotAllowed, printable
from gridkit.base.files import list_folder, remove_tree
from gridkit.node import system, usage
from gridkit.node.features.folder import FeatureFolder
from gridkit.node.features.job import Allocation, job_values
from gridkit.node.features.source import Source
from gridkit.node.settings import JobSettings, is_made_of

_DAY = 86400
_UNLIMITED_FOR = 7 * _DAY
_TRIES = 5
_MOST_LINKS = 40


def folder_name(job_id: str) -> str:
    """A job id as a folder name: `12[3].server` becomes `12_3.server`, which is no pattern."""
    if not (job_id[:1].isalnum() and len(job_id) <= 200 and is_made_of(job_id, "_.@:+[]-")):
        raise BadInput(f"{printable(job_id[:80])!r} is not a job id")
    return job_id.replace("[", "_").replace("]", "")


def own_parent(settings: JobSettings) -> str:
    """The folder for this user's jobs. Users other than root have one beside root's."""
    return f"{settings.folder}-{os.geteuid()}" if os.geteuid() else settings.folder


def claim_parent(parent: str) -> None:
    """See that the folder is this user's alone. Root moves aside what someone has planted."""
    above = os.path.dirname(parent)
    make_safely(above)
    for _ in range(_TRIES):
        found = _make_unless_there(parent)
        if _is_ours(found):
            return
        if os.geteuid() or not found.st_uid or not os.stat(above).st_mode & stat.S_IWOTH:
            break
        os.rename(parent, f"{parent}.planted-{os.urandom(6).hex()}")
    raise NotAllowed(f"{parent} must be a folder of this user's, which nobody else can write to")


def make_safely(path: str, links_left: int = _MOST_LINKS) -> None:
    """Make a folder and its parents, through nothing that another user could have planted."""
    here, is_shared = "", False
    for name in filter(None, os.path.join(os.getcwd() if path[0] != "/" else "", path).split("/")):
        here += f"/{name}"
        found = _make_unless_there(here)
        is_link = stat.S_ISLNK(found.st_mode)
        if found.st_uid not in (0, os.geteuid()) and (is_shared or (is_link and not os.geteuid())):
            raise NotAllowed(f"{here} belongs to another user, who could have planted it")
        if is_link and links_left and os.path.exists(here):
            make_safely(os.path.join(os.path.dirname(here), os.readlink(here)), links_left - 1)
        is_shared = bool(os.stat(here).st_mode & stat.S_IWOTH)


def write_job(folder: str, job: Allocation, score: float | None, settings: JobSettings) -> None:
    """Write a job's features, in place of any from an earlier run."""
    make_safely(folder)
    if settings.scratch and not job.scratch and os.path.isdir(settings.scratch):
        job.scratch = system.disk_space(settings.scratch)[1]
    values = dict(job_values(job, score))
    if settings.empty_shutdown_files and not job.shutdown:
        values["shutdowntime_job"] = ""
    FeatureFolder(folder).update(values)


def written_folder(parent: str, job_id: str) -> str | None:
    """The job's folder, if root or this user has written one."""
    folder = f"{parent}/{folder_name(job_id)}"
    if os.path.isdir(folder) and any(_is_ours(os.lstat(parent), uid) for uid in (0, None)):
        return folder
    return None


def remove_job(parent: str, job_id: str) -> None:
    if folder := written_folder(parent, job_id):
        remove_tree(folder)


def sweep(parent: str) -> list[str]:
    """Remove the folders of jobs that cannot be running any more, and return them."""
    if not os.path.isdir(parent) or not _is_ours(os.lstat(parent)):
        return []
    now, booted = time.time(), system.boot_time()
    stale = [f"{parent}/{name}" for name in sorted(list_folder(parent))]
    stale = [folder for folder in stale if _is_overdue(folder, now, booted)]
    if stale:
        # A job outlives its limit if it was suspended, or given more time.
        in_use = {each for pid in usage.process_ids() for each in usage.starting_environment(pid)}
        stale = [each for each in stale if os.fsencode(f"JOBFEATURES={each}") not in in_use]
    for folder in stale:
        remove_tree(folder)
    return stale


def _is_overdue(folder: str, now: float, booted: float) -> bool:
    try:
        written = os.lstat(f"{folder}/job_id").st_mtime  # only what was written here is swept
    except OSError:
        return False
    if written < booted:
        return True
    if now < written + _DAY:
        return False
    wall = Source(folder).number_if_readable("wall_limit_secs")
    return now > written + (wall + _DAY if wall else _UNLIMITED_FOR)


def _make_unless_there(path: str) -> os.stat_result:
    if not os.path.lexists(path):
        try:
            os.mkdir(path, 0o755)
        except FileExistsError:
            pass
    return os.lstat(path)


def _is_ours(found: os.stat_result, uid: int | None = None) -> bool:
    owner = os.geteuid() if uid is None else uid
    return stat.S_ISDIR(found.st_mode) and found.st_uid == owner and not found.st_mode & 0o022

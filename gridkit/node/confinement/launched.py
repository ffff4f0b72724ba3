"""A runner that a launcher such as sudo has started under a scientist's own Unix account.

It can open nothing of the site's. Its standard input is a socket, over which it gets the job's and
the apps' folders as descriptors, then the manifest, then orders. Its results go back the same way.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from contextlib import suppress

from gridkit.base import tarstream
from gridkit.base.files import list_folder, remove_tree
from gridkit.base.unix.processes import end_marked
from gridkit.base.unix.waiting import readable
from gridkit.bundle.folder import MARK, BundleFolder, encode_report
from gridkit.bundle.records import ROLES, Manifest, Report
from gridkit.node.runner.runner import Runner, scratch_folder
from gridkit.node.sandbox.scratch_space import remove_scratch

# Each order is a line, and the end of the input cancels.
RECALL = b"r\n"
ASK = b"?"  # before the names of all the questions that wait for an answer
ANSWER = "answer/"  # before a question's name, in what goes back

_MOST_DESCRIPTORS = 250
_JOB_SCRATCH = "lanes"


class _RelayedFolder(BundleFolder):
    def __init__(self, path: str, channel: socket.socket) -> None:
        super().__init__(path)
        self._channel = channel
        self._tar = tarstream.Writer(self)
        self._recalled = self._cancelled = False
        self._unread = b""
        self._asked: set[str] = set()

    def write(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except OSError:
            self._recalled = self._cancelled = True

    def is_recalled(self) -> bool:
        if not self._cancelled and readable([self._channel.fileno()], 0):
            self._read_orders()
            self._send_answers()
        elif self._asked:
            self._send_answers()
        return self._recalled

    def _read_orders(self) -> None:
        try:
            more = self._channel.recv(1 << 16)
        except OSError:
            more = b""
        if not more:
            self._recalled = self._cancelled = True
        *orders, self._unread = (self._unread + more).split(b"\n")
        for order in orders:
            if order.startswith(ASK):
                self._asked = set(order[len(ASK) :].decode().split())
            else:
                self._recalled = True

    def _send_answers(self) -> None:
        try:
            answers = self.questions.exchange(self._asked)
        except OSError:
            return  # The next tick tries again.
        for name, answer in answers.items():
            self._tar.add_bytes(ANSWER + name, answer, 0o644, 0)
            self._asked.remove(name)

    def is_cancelled(self) -> bool:
        return self.is_recalled() and self._cancelled

    def count_start(self, started: int) -> None:
        self._tar.add_bytes("started", b"%d" % started, 0o644, 0)

    def mark_current(self, index: int | None) -> None:
        self._tar.add_bytes("current", b"" if index is None else b"%d" % index, 0o644, 0)

    def publish(self, number: int, report: Report) -> None:
        if self._asked:
            self._send_answers()
        for outcome in report.outcomes:
            if os.path.isdir(folder := f"{self.results}/{outcome.index}"):
                self._tar.add_tree(f"results/{outcome.index}", folder)
                remove_tree(folder)
        self._tar.add_bytes("report", encode_report(report), 0o644, 0)

    def finish(self) -> None:
        self._tar.finish()
        # An order that is left unread would reset the connection, as if the runner had died.
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RD)
            while self._channel.recv(1 << 16):
                pass


def run(workspace: str) -> None:
    if os.environ.get(MARK) != workspace:
        # So that `clean` finds this process too. A launcher passes on no variables.
        os.execve(
            sys.executable, [sys.executable, "-I", *sys.argv], {**os.environ, MARK: workspace}
        )
    if os.getpgrp() != os.getpid():
        os.setsid()
    channel = socket.socket(fileno=os.dup(0))
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    size, descriptors, _, _ = socket.recv_fds(channel, 16, _MOST_DESCRIPTORS)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    job_folder, *opened = (f"/proc/{os.getpid()}/fd/{each}" for each in descriptors)
    text = bytearray()
    while len(text) < int(size) and (more := channel.recv(int(size) - len(text))):
        text += more
    manifest = Manifest(**json.loads(text))
    _reach_apps(manifest, dict(zip(app_folders(manifest), opened)))
    _reach_through(manifest, job_folder)
    folder = _RelayedFolder(workspace, channel)
    os.umask(0o077)
    folder.create(manifest)
    try:
        if manifest.batch_job:
            _run_in_batch_job(folder, manifest)
        else:
            Runner(folder, manifest).run()
    finally:
        _remove(workspace)
    folder.finish()


def _run_in_batch_job(folder: BundleFolder, manifest: Manifest) -> None:
    from gridkit.node.features.job import Allocation
    from gridkit.node.runner.batch_job.filling import run_job
    from gridkit.node.runner.batch_job.job_runner import provide_features

    os.environ.update({**manifest.variables, MARK: folder.path})
    job = Allocation(**manifest.batch_job)
    manifest.scratch_root = f"{folder.path}/{_JOB_SCRATCH}"
    os.mkdir(manifest.scratch_root)
    provide_features(f"{manifest.scratch_root}/batch-job", job)
    run_job(folder, manifest, job)


def clean(workspace: str) -> None:
    """End and remove what a runner has left, or a runner that will not stop."""
    end_marked(MARK, workspace)
    _remove(workspace)


def _remove(workspace: str) -> None:
    remove_scratch(scratch_folder(BundleFolder(workspace), ""))
    for name in list_folder(lanes := f"{workspace}/{_JOB_SCRATCH}"):
        remove_scratch(f"{lanes}/{name}")
    remove_tree(workspace)


def app_folders(manifest: Manifest) -> list[str]:
    """The folders of the apps that run here in place of being confined."""
    tasks = ({**manifest.shared, **each} for each in manifest.tasks)
    folders = {os.path.dirname(each["command"][0]) for each in tasks if "grants" in each}
    return sorted(folders)[: _MOST_DESCRIPTORS - 1]


def _reach_apps(manifest: Manifest, opened: dict[str, str]) -> None:
    """Start an app through its folder's descriptor if it lies in a closed one, such as a home."""
    for fields in (manifest.shared, *manifest.tasks):
        if (words := fields.get("command")) and not os.path.exists(words[0]):
            folder, name = os.path.split(words[0])
            words[0] = f"{opened[folder]}/{name}" if folder in opened else words[0]


def _reach_through(manifest: Manifest, opened: str) -> None:
    """Point the manifest at the job's files by a path that skips the site's closed folders."""

    def moved(path: str) -> str:
        return opened + path.removeprefix(manifest.job_folder)

    for fields in (manifest.shared, *manifest.tasks):  # a script's arguments may name its files
        for role in fields.keys() & ROLES:
            files = manifest.input_folder
            fields[role][:] = [each.replace(files, moved(files)) for each in fields[role]]
    manifest.input_folder = moved(manifest.input_folder)
    manifest.bells = manifest.scratch_root = ""
    manifest.shared, *tasks = (
        {**fields, "carried": list(map(moved, fields["carried"]))}
        if "carried" in fields
        else fields
        for fields in (manifest.shared, *manifest.tasks)
    )
    manifest.tasks = tasks

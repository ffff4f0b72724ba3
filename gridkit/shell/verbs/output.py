"""The verbs that send results back, and that note their arrival."""

from __future__ import annotations

import json
import os
import sys
import time

from gridkit.base import tarstream
from gridkit.base.errors import BadInput, is_error
from gridkit.bundle.records import STREAMS
from gridkit.jobs.delivery import Result, shortfall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import StatusOrError
    from gridkit.shell.session import Session


def output(session: Session) -> None:
    ids = session.ids()
    only_stdout = "stdout" in session.options
    node = session.options.get("node")
    only = os.path.normpath(session.options["file"]).split("/") if "file" in session.options else []
    if only and only_stdout:
        raise BadInput("give either --stdout or --file")
    statuses = list(session.service.status(ids))
    if not session.on_wire:
        # Before any of an archive is written.
        ids = [record["id"] for record in session.without_errors(statuses)]
        if not ids:
            return
    if only_stdout and not session.on_wire:
        for record in session.service.fetch(ids, sys.stdout.buffer, node=node):
            if not isinstance(record, Result):
                _report_shortfall(session, record)
        sys.stdout.flush()
        return
    if sys.stdout.isatty():
        raise BadInput("this is a tar.gz; pipe it to `tar xz`")
    if session.on_wire:
        print(json.dumps({"archive": True}), flush=True)
    packed = tarstream.compressing(
        sys.stdout.buffer, sum(each["bytes"] for each in statuses if not is_error(each))
    )
    tar = tarstream.Writer(packed)
    prefix = ""
    for each in session.service.fetch(ids, "", only_new="new" in session.options, node=node):
        if isinstance(each, Result):
            _add(tar, prefix, each, only, on_wire=session.on_wire, only_stdout=only_stdout)
            continue
        _report_shortfall(session, each)
        if session.on_wire:
            receipt = None if is_error(each) or only else session.service.receipts.get(each["id"])
            notes = json.dumps({**each, "receipt": receipt} if receipt else each)
            tar.add_bytes("notes", session.redact_paths(notes).encode(), 0o644, time.time())
        elif len(statuses) > 1:
            prefix = f"{each['id']}/"
    # Only a whole archive gets an end, so that one cut short by a fault is seen to be.
    tar.finish()
    packed.close()
    sys.stdout.flush()


def rows(session: Session) -> None:
    session.show(session.service.rows(session.ids()), lambda pages: map(json.dumps, pages))


def fetched(session: Session) -> None:
    session.service.note_fetched(session.words(), only_stdout="stdout" in session.options)


def _report_shortfall(session: Session, record: StatusOrError) -> None:
    for answered in session.without_errors([record]):
        if not session.on_wire:
            message, status = shortfall(answered, as_stream="stdout" in session.options)
            session.exit_status = max(session.exit_status, status)
            if message:
                session.tell(message)


def _add(
    tar: tarstream.Writer,
    prefix: str,
    result: Result,
    only: list[str],
    *,
    on_wire: bool,
    only_stdout: bool,
) -> None:
    name, now = f"{prefix}{result.index if on_wire else result.name}", time.time()
    if only_stdout:
        if file := result.open_stdout():
            with file:
                tar.add_file(f"{name}/stdout", file, os.fstat(file.fileno()).st_size, 0o644, now)
        return
    if on_wire and (result.earlier or result.name != name):
        notes = {"earlier": result.earlier, "name": result.name}
        tar.add_bytes("notes", json.dumps(notes).encode(), 0o644, now)
    if result.folder:
        tar.add_tree(name, result.folder, only)
    else:
        tar.add_folder(name, 0o755, now)
    for stream in () if on_wire or only else STREAMS:
        if not (result.folder and os.path.lexists(f"{result.folder}/{stream}")):
            tar.add_bytes(f"{name}/{stream}", b"", 0o644, now)

"""Fetching what the grid publishes, and keeping it only if it is whole."""

from __future__ import annotations

import io
import os
import signal

from gridkit.base.errors import BadInput, TryLater, printable
from gridkit.base.files import (
    make_folder,
    read_end_of,
    remove_drafts,
    write_atomically,
)
from gridkit.base.home import home_folder
from gridkit.base.text import display_name, read_blocks
from gridkit.base.unix.locks import Lock
from gridkit.base.unix.processes import describe_exit
from gridkit.base.unix.programs import TimedOut, TooMuchOutput, run
from gridkit.base.unix.wakeup import wake_all
from gridkit.broker.glue.searches import check_complete, failures
from gridkit.broker.table.parsing import is_ldif, parse_source
from gridkit.broker.table.snapshot import save_snapshot
from gridkit.broker.table.source import (
    MAX_RESOURCES_SIZE,
    blocks_of,
    copy_text,
    last_bytes,
    new_source,
)
from gridkit.flow.ces.information import published_path
from gridkit.flow.configuration import configuration_path, read_configuration
from gridkit.state.layout import Layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.broker.table.resources import Resources
    from gridkit.broker.table.source import Source

DEFAULT_TIMEOUT = 120

_COMMAND = "<command>"
_BASH = "/bin/bash"


def refresh(path: str | None, timeout: int | None) -> tuple[Resources, str]:
    """Publish a file, or else the configured source. Returns its CEs, and where its text is."""
    settings = read_configuration().get("information", {})
    path = path or _configured_file(settings)
    name = display_name(path) if path else _COMMAND
    seconds = timeout or settings.get("timeout", DEFAULT_TIMEOUT)
    make_folder(home_folder(), 0o700)
    # Refreshes take turns, so that a slow one cannot put older information over a later one's.
    with Lock(f"{published_path()}.lock"), new_source() as source:
        if path:
            _read(path, seconds, source)
        else:
            _run_command(settings["command"], seconds, source)
        resources = parse_source(source, name)
        if is_ldif(source) and not check_complete(source, name):
            _check_ending(last_bytes(source, 2), name, ran_to_its_end=not path)
        remove_drafts(*os.path.split(published_path()))
        write_atomically(published_path(), blocks_of(source))
        save_snapshot(resources, source, published_path())
    if "grid" in read_configuration():  # while the environment names the credential
        from gridkit.flow.ces.elements import Elements
        from gridkit.flow.site import Site

        Elements(Site()).follow_information()
    wake_all(Layout(home_folder()).wakeup_folder)
    return resources, path if path and os.path.isfile(path) else published_path()


def _configured_file(settings: dict[str, Any]) -> str | None:
    where = f"under [information] in {configuration_path()}"
    if "file" in settings and "command" in settings:
        raise BadInput(f"both file and command are set {where}; remove one")
    if "file" in settings:
        return os.path.join(home_folder(), os.path.expanduser(str(settings["file"])))
    if "command" not in settings:
        raise BadInput(f"name a file to refresh from, or set command or file {where}")
    return None


def _read(path: str, seconds: int, source: Source) -> None:
    """Read a file that may be a pipe, or on a dead file server."""

    def give_up(*_: object) -> None:
        raise TryLater(f"{display_name(path)}: timed out after {seconds}s")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        copy_text(read_blocks(path, MAX_RESOURCES_SIZE), display_name(path), source)
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def _run_command(command: str, seconds: int, source: Source) -> None:
    words, most = ["/bin/sh", "-c", command], MAX_RESOURCES_SIZE
    if "|" in command and os.access(_BASH, os.X_OK):
        # An ldapsearch -LL that is killed shows only in its exit status, which sh would hide.
        words[:1] = [_BASH, "--posix", "-o", "pipefail"]
    with new_source() as output:
        try:
            finished = run(
                words, os.environ, seconds, folder=home_folder(), most_bytes=most, take=output.write
            )
        except TimedOut:
            raise TryLater(f"{_COMMAND}: timed out after {seconds}s") from None
        except TooMuchOutput:
            raise BadInput(f"{_COMMAND}: more than {most:,} bytes") from None
        if finished.status:
            # ldapsearch gives the cause on one stream or the other, depending on its options.
            causes = finished.errors.strip().splitlines()[-2:] or failures(output)[:1]
            parts = [_COMMAND, describe_exit(finished.status), *map(printable, causes)]
            raise TryLater(": ".join(parts))
        # In a list, the shell hides the exit status of an ldapsearch that failed.
        check_complete(io.BytesIO(finished.errors.encode()), f"{_COMMAND}, standard error")
        copy_text(blocks_of(output), _COMMAND, source)


def _check_ending(end: bytes, name: str, *, ran_to_its_end: bool) -> None:
    """Refuse LDIF with no trailer that looks cut off. ldapsearch ends on an empty line."""
    if not end.endswith(b"\n"):
        raise BadInput(f"{name}: cut off in the middle of a line; if it is whole, end that line")
    if not (ran_to_its_end or end == b"\n\n") and read_end_of(published_path(), 2) == "\n\n":
        raise BadInput(
            f"{name}: seems cut off, since the last refresh ended on an empty line and this does"
            " not; if it is whole, add one"
        )

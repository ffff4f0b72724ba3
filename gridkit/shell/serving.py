"""Serving one request: identify, authorise, run the verb, and audit it whatever happens."""

from __future__ import annotations

import json
import os
import signal
import sys
import time

from gridkit import WIRE_VERSION
from gridkit.base.command import command
from gridkit.base.errors import (
    EXIT_OK,
    NO_ROOM,
    BadInput,
    GridError,
    NotAllowed,
    SourceError,
    TryLater,
    printable,
)
from gridkit.flow.site import Site
from gridkit.shell.request_cap import TooManyRequests, take_place
from gridkit.shell.session import Session
from gridkit.shell.verbs.table import GRANT, parse_request
from gridkit.state.tables import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.shell.verbs.table import VerbCall

_AUDITED_CHARACTERS = 2000


def serve(nick: str | None, text: str, fingerprint: str | None) -> int:
    """Serve a request and return its exit status. `nick` is None for an unknown key."""
    command.creates_site = False  # a new one would have no scientist to serve
    try:
        site = Site()
        log = site.layout.audit if site.store.exists else os.devnull
        audit = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except (GridError, OSError) as error:
        cause = f" ({error.strerror})" if isinstance(error, OSError) else ""
        raise TryLater(
            f"the broker cannot open its store or audit log{cause}; its administrator should run "
            "gk-admin check"
        ) from None
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, _hang_up)
    entry: dict[str, object] = {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "nick": nick,
        "key": fingerprint,
        "from": os.environ.get("SSH_CONNECTION", "").partition(" ")[0] or None,
        "request": text[:_AUDITED_CHARACTERS],
    }
    on_wire = text.split(None, 2)[1:2] == ["--wire"]
    session = failure = None
    try:
        if on_wire:
            print(json.dumps({"gridkit": WIRE_VERSION}), flush=True)
        request = parse_request(text, nick)
        if nick is None and request.verb.name == "help":
            return _help_for_anyone(audit, entry)
        session = Session(site, _authorised(site, nick, fingerprint, request), request)
        take_place(site.layout.home, f"{nick} {fingerprint}", request.verb.name)
        module = __import__(f"gridkit.shell.verbs.{request.verb.module}", fromlist=["_"])
        getattr(module, request.verb.function)(session)
        if on_wire and request.verb.name != "output":
            print(json.dumps({"end": True}))
        sys.stdout.flush()
    except Exception as error:  # a bug too: the scientist sees no traceback, and the audit has it
        failure = _for_the_scientist(error, site.layout.home)
        if failure is not error:
            entry["fault"] = repr(error)
    signal.alarm(0)
    status = failure.exit_status if failure else session.exit_status if session else 0
    refusals = [str(failure)] if failure else session.refusals if session else []
    entry["exit"] = status
    if refusals:
        entry["refused"] = "; ".join(refusals[:100])[:_AUDITED_CHARACTERS]
    if session and session.jobs_made:
        entry["jobs"] = session.jobs_made
    _write(audit, entry)
    message = session.redact_paths(str(failure)) if session else str(failure)
    if failure and on_wire:
        busy = {"busy": True} if isinstance(failure, TooManyRequests) else {}
        print(json.dumps({"error": message, "exit": status, **busy}))
    elif failure:
        print(f"gk-shell: {message}", file=sys.stderr)
    return status


def _help_for_anyone(audit: int, entry: dict[str, object]) -> int:
    """Print the help with no key check: as a login shell with no command, we learn no nick."""
    from gridkit.shell.verbs.account import help_text

    _write(audit, {**entry, "exit": EXIT_OK})
    print(help_text())
    return EXIT_OK


def _write(audit: int, entry: dict[str, object]) -> None:
    os.write(audit, f"{json.dumps(entry)}\n".encode())


def _authorised(
    site: Site, nick: str | None, fingerprint: str | None, request: VerbCall
) -> registry.Scientist:
    """The scientist, if allowed this verb. Read anew, so a removal affects open connections."""
    store = site.store
    registry.require_open(store)
    scientist = nick and registry.find(store, registry.Scientist, nick)
    if (
        not nick
        or not scientist
        or (
            fingerprint
            and fingerprint not in (key.fingerprint for key in registry.keys(store, nick))
        )
    ):
        raise NotAllowed(
            "this key belongs to no scientist; send your public key to the administrator"
        )
    if request.options.get("nick", nick) != nick:
        raise NotAllowed(f"this key is {nick}'s, not {printable(request.options['nick'][:64])}'s")
    if request.verb.needs == GRANT and not registry.granted(store, nick):
        raise NotAllowed(f"{nick} holds no subproject; ask the administrator for a grant")
    return scientist


def _for_the_scientist(error: Exception, home: str) -> GridError:
    # An error in one of the site's files would show its path, and perhaps a line of it.
    of_the_site = str(error).startswith("/" if isinstance(error, SourceError) else f"{home}/")
    if isinstance(error, NotAllowed) or (isinstance(error, GridError) and not of_the_site):
        return error
    if isinstance(error, MemoryError):
        return BadInput("this takes more of the broker's memory than the limit; split the job")
    if isinstance(error, BrokenPipeError):
        return TryLater("the connection was cut")
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return TryLater("the broker's disk is full")
    return TryLater("the broker has a fault, which its audit log names")


def _hang_up(*_: object) -> None:
    raise TryLater("the connection was cut")

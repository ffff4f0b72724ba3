"""Submitting to one of several brokers, so that a job ends up on exactly one.

A submission goes under a token, which is noted on disk before any byte is sent. If the answer is
lost, the broker is asked to settle the token: it names the job, or promises never to accept it.
Only then is another broker tried. A token that could not be settled waits for the next run.
"""

from __future__ import annotations

import json
import os
import random

from gridkit.base.answers import Receipt
from gridkit.base.errors import GridError, TryLater
from gridkit.base.files import list_folder, make_folder, remove_file, sync
from gridkit.base.home import home_folder
from gridkit.base.unix.locks import Lock
from gridkit.client.connection import Busy, Connection, Garbled, Unsettled
from gridkit.client.routing import holder_of, send_to_one

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from gridkit.client.remote import Remote
    from gridkit.client.upload import Upload


class _TokenFile:
    """A file named FINGERPRINT TOKEN ADDRESS, locked while a command is using it."""

    def __init__(self, folder: str, name: str) -> None:
        _, self.token, self.address = name.split(" ")
        self.lock = Lock(f"{folder}/{name}")

    def discard(self) -> None:
        remove_file(self.lock.path)
        sync(os.path.dirname(self.lock.path))
        self.lock.release()


def submit(
    upload: Upload,
    addresses: Sequence[str],
    reach: Callable[[str], Remote],
    options: Mapping[str, object],
    announce: Callable[[Receipt], None],
    complain: Callable[[str], None],
) -> None:
    """Submit to a broker that can run the job, and pass its receipt to `announce`.

    Until `announce` has returned, running the command again finds the same job.
    """
    folder = f"{home_folder()}/unsettled"
    make_folder(home_folder(), 0o700)
    make_folder(folder, 0o700)
    fingerprint = upload.fingerprint(
        sorted(options.items()), sorted(addresses), *sorted(upload.job.passed_on.items())
    )
    if token_file := _left_by_an_earlier_run(folder, fingerprint):
        answer = _settle(reach(token_file.address), token_file.token)
        if answer:
            announce(answer)
        token_file.discard()
        if answer:
            return

    def send(remote: Remote) -> tuple[Receipt, _TokenFile]:
        with Lock(f"{folder}/.lock"):
            noted = _TokenFile(folder, f"{fingerprint} {os.urandom(16).hex()} {remote.address}")
            noted.lock.acquire()
        sync(folder)
        try:
            return _Transfer(remote, upload, {**options, "token": noted.token}).run(), noted
        except GridError as error:
            if not isinstance(error, Unsettled):
                noted.discard()
            raise

    shuffled = random.sample(addresses, len(addresses))
    receipt, noted = send_to_one(list(map(reach, shuffled)), upload.ads(), send, complain)
    announce(receipt)
    noted.discard()


def send_in_order(
    upload: Upload,
    brokers: Sequence[Remote],
    verb: str,
    options: Mapping[str, object],
    complain: Callable[[str], None],
) -> Receipt:
    """Check a job, or submit it under the user's own token, which any broker may have seen."""
    only = holder_of(str(options["token"]), brokers) if options["token"] and brokers[1:] else None
    if only or not brokers[1:]:
        return _Transfer(only or brokers[0], upload, options).send(verb)

    def send(remote: Remote) -> Receipt:
        try:
            return _Transfer(remote, upload, options).send(verb)
        except TryLater as error:
            raise Unsettled(error) if verb == "submit" else error from None

    return send_to_one(brokers, upload.ads(), send, complain)


class _Transfer:
    def __init__(self, remote: Remote, upload: Upload, options: Mapping[str, object]) -> None:
        self._sent_whole = False
        self._remote = remote
        self._upload = upload
        self._options = options

    def run(self) -> Receipt:
        """Submit. After any error but Unsettled, this broker will never have the job."""
        try:
            return self.send("submit")
        except Busy:
            raise
        except TryLater:
            # Without its last byte, which is part of a checksum, an upload is never accepted.
            if self._sent_whole and (answer := _settle(self._remote, str(self._options["token"]))):
                return answer
            raise

    def send(self, verb: str) -> Receipt:
        env = bool(self._upload.job.passed_on)
        with self._remote.connect(verb, send=self._write, **self._options, env=env) as connection:
            answer: Receipt = self._remote.checked(connection.first_record(), Receipt)
            if verb == "submit" and not answer["id"]:
                raise Garbled(self._remote.address, "id is missing")
            return answer

    def _write(self, connection: Connection) -> None:
        # The variables are not in the request, which ps and the audit log show.
        if variables := self._upload.job.passed_on:
            connection.write(f"{json.dumps(variables)}\n".encode())
        self._upload.write(connection)
        self._sent_whole = True


def _settle(remote: Remote, token: str) -> Receipt | None:
    try:
        answer = remote.ask_one(Receipt, "settle", token)
    except GridError as error:
        raise Unsettled(error) from None
    return answer if answer["id"] else None


def _left_by_an_earlier_run(folder: str, fingerprint: str) -> _TokenFile | None:
    with Lock(f"{folder}/.lock"):
        for name in list_folder(folder):
            if name.startswith(f"{fingerprint} "):
                token_file = _TokenFile(folder, name)
                if token_file.lock.acquire(wait=False, create=False) and os.path.exists(
                    token_file.lock.path
                ):
                    return token_file
                token_file.lock.release()
    return None

"""One request to a broker's minishell, over the system's ssh. See gk-shell(1) for the wire form."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import tempfile

from gridkit import WIRE_VERSION
from gridkit.base.errors import BadInput, GridError, TryLater, error_for, printable
from gridkit.base.unix.ssh import ssh_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

_LONGEST_LINE = 256 << 20


class Unreachable(TryLater):
    """The request was not answered to its end. `said` is what ssh had to say."""

    def __init__(self, address: str, said: str) -> None:
        super().__init__(
            f"{address}: {printable(' '.join(said.split())) or 'the connection was cut'}"
        )
        self.said = said


class Garbled(Unreachable):
    def __init__(self, address: str, fault: object = None) -> None:
        super().__init__(address, f"the answer is garbled{f': {fault}' if fault else ''}")


class Busy(TryLater):
    """The key has too many requests going, and the broker has done nothing of this one."""


class Unsettled(TryLater):
    def __init__(self, cause: GridError) -> None:
        super().__init__(
            f"{cause}; the broker may or may not have the job. Run the same command again: it "
            "will find out, and the job will exist exactly once"
        )


class Connection:
    """A running ssh. The constructor waits for the broker's greeting, and sends no input."""

    def __init__(
        self, address: str, words: Sequence[str], on_bytes: Callable[[int], None] = lambda _: None
    ) -> None:
        self._address = address
        self._on_bytes = on_bytes
        self._read_ahead = b""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        command = ssh_command(address, os.environ, may_prompt=os.isatty(2))
        try:
            self._ssh = subprocess.Popen(
                [*command, shlex.join([words[0], "--wire", *words[1:]])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
        except OSError as error:
            raise BadInput(f"cannot run {command[0]}: {error.strerror}") from None
        assert self._ssh.stdin
        assert self._ssh.stdout
        self._to, self._from = self._ssh.stdin, self._ssh.stdout
        try:
            self._await_greeting()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._ssh.kill()
        self.end_input()
        self._from.close()
        self._ssh.wait()
        self._errors.close()

    def write(self, data: bytes) -> None:
        """Send input. Raises BrokenPipeError when the broker has stopped listening."""
        self._to.write(data)
        self._on_bytes(len(data))

    def end_input(self) -> None:
        try:
            self._to.close()
        except BrokenPipeError:
            pass  # the answer will say why

    def read(self, size: int) -> bytes:
        data = self._from.read(size)
        self._on_bytes(len(data))
        return data

    def await_answer(self) -> None:
        """End the input, and wait for the first record. A refusal is raised."""
        self.end_input()
        self._read_ahead = self._from.readline(_LONGEST_LINE)
        if not self._read_ahead.endswith(b"\n"):
            raise self.failure()
        self.parsed(self._read_ahead)

    def records(self) -> Iterator[dict[str, Any]]:
        while (line := self._read_ahead or self._from.readline(_LONGEST_LINE)).endswith(b"\n"):
            self._read_ahead = b""
            record = self.parsed(line)
            if record == {"end": True}:
                return
            yield record
        raise self.failure()

    def first_record(self) -> dict[str, Any]:
        for record in self.records():
            return record
        raise Garbled(self._address)

    def parsed(self, text: bytes) -> dict[str, Any]:
        """One JSON object of the answer. If it refuses the whole request, that is raised."""
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise Garbled(self._address)
        if "error" in record:
            status = record.get("exit")
            if type(record["error"]) is not str or type(status) is not int or not 0 < status < 256:
                raise Garbled(self._address)
            if record.get("busy"):
                raise Busy(printable(record["error"]))
            if "id" not in record:
                raise error_for(status, record["error"])
        return record

    def failure(self) -> GridError:
        """Why the answer stopped short."""
        self.end_input()
        self._from.close()
        self._ssh.wait()
        self._errors.seek(0)
        return Unreachable(self._address, self._errors.read()[-1000:].decode(errors="replace"))

    def _await_greeting(self) -> None:
        # A start-up file of the account's shell may print something first.
        while line := self._from.readline(1 << 16):
            _, greets, version = line.partition(b'{"gridkit": ')
            if greets and version.endswith(b"}\n"):
                if version[:-2] != b"%d" % WIRE_VERSION:
                    raise TryLater(
                        f"{self._address} has another version of gridkit; upgrade the older"
                    )
                return
        raise self.failure()

"""Those of a node's results that are on storage elements, as the nodes after it see them."""

from __future__ import annotations

from gridkit.base.errors import BadInput, printable
from gridkit.base.files import read_plain_file
from gridkit.bundle.outputs import uploads_file
from gridkit.jobs.inputs import would_match
from gridkit.storage.listing import MOST_BYTES, executables_in, parse_listing
from gridkit.storage.urls import is_usable


class Uploaded:
    """The files that a folder's DSUpload file lists. Raises BadInput unless it knows them all."""

    def __init__(self, folder: str, job_id: str) -> None:
        try:
            data = read_plain_file(f"{folder}/{uploads_file(job_id)}", MOST_BYTES)
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise BadInput(f"a list of uploads cannot be read: {error.strerror}") from None
        if len(data) == MOST_BYTES:
            raise BadInput(f"a list of uploads is longer than {MOST_BYTES:,} bytes")
        self.executables = executables_in(data)
        self._urls: dict[str, dict[str, str]] = {}  # by each file and folder: those it stands for
        for file, _, url in parse_listing(data):
            if {"", ".", ".."} & set(file.split("/")) or not (
                file.isprintable() and is_usable(url)
            ):
                raise BadInput(f"a list of uploads is wrong about {printable(file[:200])}")
            path = file
            while path:
                self._urls.setdefault(path, {}).setdefault(file, url)
                path = path.rpartition("/")[0]

    def at(self, path: str) -> dict[str, str]:
        """The URL of the file with this path, or of each in that folder, by their paths."""
        return self._urls.get(path, {})

    def matching(self, pattern: str) -> set[str]:
        return would_match(pattern, sorted(self._urls))

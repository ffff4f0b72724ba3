"""Which of a job's files an argument may mean, when it has a path into their folder."""

from __future__ import annotations

import os
import re
from bisect import bisect_left

from gridkit.base.files import list_folder


class NamedFiles:
    """Paths are below `folder`. They start with a slash, or are empty for the folder itself."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._listings: dict[str, list[str]] = {}

    def meant_by(self, text: str) -> list[str]:
        """`text` is what follows the folder in an argument: a path, a pattern, or shell text.

        A file is taken with those whose names extend its own, as a.bam.bai does a.bam.
        """
        path = os.path.normpath(f"/{text.rstrip(',:; ').lstrip('/')}").rstrip("/")
        if not path:
            return [path]
        above, _, name = path.rpartition("/")
        if os.path.exists(self._folder + path):
            return [path, *self._starting_with(above, f"{name}.")]
        while above and not os.path.isdir(self._folder + above):
            above, _, name = above.rpartition("/")
        # Any other character may begin a wildcard, or end the name.
        start = re.split(r"[^\w.-]", name, maxsplit=1)[0]
        return self._starting_with(above, start) if start else [above]

    def _starting_with(self, above: str, start: str) -> list[str]:
        if above not in self._listings:
            self._listings[above] = sorted(list_folder(self._folder + above))
        names = self._listings[above]
        first, end = bisect_left(names, start), bisect_left(names, f"{start}\U0010ffff")
        return [f"{above}/{name}" for name in names[first:end]]

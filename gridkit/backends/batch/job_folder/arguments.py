"""Whether a bundle needs its job's folder, and whether its batch job may carry that."""

from __future__ import annotations

import os
import stat

from gridkit.base.files import list_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.bundle.records import Manifest

# Of files that no workunit of the bundle names. Without a limit, each would carry all the others'.
MOST_FILES, MOST_BYTES = 1000, 100 << 20


class TooMuchToCarry(OSError):
    """The message is the job's reason."""


def paths_in_arguments(manifest: Manifest) -> set[str]:
    """What follows the job's folder in each argument that has it. It may be any text."""
    words = set(manifest.listed("command"))
    return {text for word in words for text in word.split(manifest.input_folder)[1:]}


def check_weight(manifest: Manifest) -> None:
    """Raise TooMuchToCarry if the bundle needs the folder, and that has too much else in it."""
    if not (named := paths_in_arguments(manifest)):
        return
    folder = manifest.input_folder
    own = {os.path.normpath(folder + each) for each in named if os.path.isfile(folder + each)}
    own.update(manifest.listed("carried"), (f"{folder}/{e}" for e in manifest.listed("inputs")))
    pending, count, size = [folder], 0, 0
    for above in pending:
        for path in {f"{above}/{name}" for name in list_folder(above)} - own:
            try:
                found = os.stat(path)
            except FileNotFoundError:
                continue
            count, size = count + 1, size + found.st_size * stat.S_ISREG(found.st_mode)
            if count > MOST_FILES or size > MOST_BYTES:
                raise TooMuchToCarry(
                    "an argument has a path in the job's folder, so each batch job would carry all "
                    f"of that, which is over {MOST_FILES:,} files or {MOST_BYTES >> 20} MiB; "
                    'have the script list each workunit\'s "inputs" instead'
                )
            pending += [path] * stat.S_ISDIR(found.st_mode)

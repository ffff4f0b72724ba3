"""Running condor_transfer_data so that it can write only one bundle and the logs.

It puts a job's files wherever the schedd's ad says, and that schedd is another site's.
"""

from __future__ import annotations

import os
import sys

from gridkit.base.unix import landlock


def main(bundle: str, logs: str, *command: str) -> None:
    rules = landlock.Ruleset()
    rules.allow("/", landlock.READ)
    for path in (bundle, logs, os.devnull):
        rules.allow(os.path.realpath(path), landlock.WRITE & ~landlock.MAKE_LINKS)
    rules.enter()
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])

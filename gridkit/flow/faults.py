"""Telling a fault of one job, which holds that job alone, from a fault of the site."""

from __future__ import annotations

import errno
import sqlite3

from gridkit.base.errors import BadInput, GridError, NotAllowed, SourceError, printable

_LONGEST_REASON = 4000
_OF_A_PATH = (errno.ENOENT, errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.ELOOP)


def reason_to_hold(error: Exception) -> str:
    """For an error that came up in the work on one job. One that is the site's is raised again.

    A bug counts as the job's: otherwise whoever found one could stop the site for everybody.
    """
    if isinstance(error, SourceError) and error.filename.startswith("/"):
        text = str(error).partition("\n")[0]  # the scientist is not to read the site's files
    elif isinstance(error, (BadInput, NotAllowed)) or (
        isinstance(error, OSError) and error.errno in _OF_A_PATH
    ):
        text = str(error)
    elif isinstance(error, (GridError, OSError, sqlite3.OperationalError)):
        raise error
    else:
        text = f"gridkit could not handle this job: {error!r}"
    return "\n".join(map(printable, text[:_LONGEST_REASON].split("\n")))

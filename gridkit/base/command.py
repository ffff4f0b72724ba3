"""What the running command may do to a site's home, and what is left to do once it has ended."""

from __future__ import annotations

import os

from gridkit.base.errors import NotAllowed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Command:
    creates_site = True  # where there is none; otherwise it sees an empty one, in memory
    frees_space = False  # so it may use up the disk space that the site has set aside

    def __init__(self) -> None:
        # Called when it has returned without an error, and its output is flushed.
        self.after_success: list[Callable[[], None]] = []

    def run(self, main: Callable[[], int], *, creates_site: bool, frees_space: bool) -> int:
        before = self.creates_site, self.frees_space
        self.creates_site, self.frees_space = creates_site, frees_space
        try:
            return main()
        finally:
            self.creates_site, self.frees_space = before


command = Command()


def check_owner(home: str) -> None:
    """Refuse another user's home: even a read leaves files in it that its owner cannot open."""
    for path in (home, f"{home}/store.db"):
        try:
            uid = os.stat(path).st_uid
        except FileNotFoundError:
            if path == home and not os.geteuid():
                _check_future_owner(home)
            return
        except OSError:
            return
        # Root may provide a folder for somebody else's site.
        if uid != os.geteuid() and (uid or path != home):
            _refuse(path, uid)


def _check_future_owner(home: str) -> None:
    """Keep root from making a site in an account's home folder, which would lock it out."""
    above = os.path.realpath(home)
    while not os.path.exists(above):
        above = os.path.dirname(above)
    if uid := os.stat(above).st_uid:
        import pwd
        from contextlib import suppress

        with suppress(KeyError):
            if f"{above}/".startswith(f"{os.path.realpath(pwd.getpwuid(uid).pw_dir)}/"):
                _refuse(above, uid)


def _refuse(path: str, uid: int) -> None:
    import pwd

    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = f"#{uid}"
    raise NotAllowed(
        f"{path} belongs to {name}; run this as that user, with sudo -u {name}, "
        "or set GRIDKIT_HOME to a folder of your own"
    )

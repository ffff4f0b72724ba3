"""A bundle on a folder that is shared with a cluster, where nothing can be locked."""

from __future__ import annotations

import os

from gridkit.base.files import list_folder, read_plain_file
from gridkit.bundle.folder import BundleFolder

RUNNER = "runner"
WITHDRAWN = "withdrawn"
NO_LANDLOCK = "no-landlock"  # a runner that hands back what it cannot confine

# The claims of a runner that has handed back all of its bundle, and the reason for gk-status.
SHUTTING_DOWN = "shutting-down"
SHORT_OF_TIME = "short-of-time"
NO_LAUNCHER = "no-launcher"
WHY_LEFT = {
    SHUTTING_DOWN: "a node's announced shutdown is too near for a workunit to finish",
    SHORT_OF_TIME: "its batch jobs are given too little time for a workunit to finish",
    NO_LAUNCHER: "its launcher started no runner under the job's account on a node",
}


class SharedFolder(BundleFolder):
    def refresh(self) -> None:
        """See the names that another machine has made or removed.

        NFS answers a look-up from its cache for up to a minute, but asks again for a listing.
        """
        list_folder(self.path)

    def claim(self, who: str) -> bool:
        """True for the first to try, alone. The file server decides, so no cache can mislead."""
        try:
            os.symlink(who, f"{self.path}/claim")
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def change_claim(self, who: str) -> None:
        """For the claimant alone."""
        os.symlink(who, f"{self.path}/new-claim")
        os.rename(f"{self.path}/new-claim", f"{self.path}/claim")

    def note_no_landlock(self) -> None:
        self.change_claim(NO_LANDLOCK)

    def withdraw(self) -> bool:
        """False if it is claimed already."""
        try:
            return self.claim(WITHDRAWN)
        except OSError:  # a full disk, where only removing works
            if self.claimant():
                return False
            self.recall()
            return True

    def claimant(self) -> str:
        """Empty if there is none, or none that is visible yet."""
        try:
            return os.readlink(f"{self.path}/claim")
        except FileNotFoundError:
            return ""

    def beat(self, count: int) -> None:
        """Change the pulse. It is written in place, since a new name would be slower to show."""
        descriptor = os.open(f"{self.path}/pulse", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            os.write(descriptor, b"%12d\n" % count)
        finally:
            os.close(descriptor)

    def pulse(self) -> int:
        """A number that changes every few seconds while the runner lives; 0 before the first."""
        try:
            return int(read_plain_file(f"{self.path}/pulse", 13))
        except (OSError, ValueError):
            return 0

    def mark_finished(self) -> None:
        """The runner's last act. It saves waiting for the batch system to say so."""
        try:
            os.mkdir(f"{self.path}/finished")
        except FileNotFoundError:
            pass  # collected already

    def is_finished(self) -> bool:
        return os.path.exists(f"{self.path}/finished")

"""Which paths a confined program may use. gridkit-security(7) states the same rules."""

from __future__ import annotations

import os
import pwd
import stat
import sys

import gridkit
from gridkit.base.unix.landlock import CONNECT, LIST, READ, WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator, Mapping

    Rule = tuple[str, int]  # a path with no link in it, and Landlock's rights

SHARED_MEMORY = "/dev/shm"

# In /proc, Landlock itself closes the memory, variables and files of the processes outside.
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/proc", "/sys", "/cvmfs",
    "/nix/store", "/gnu/store", "/etc/resolv.conf", "/etc/grid-security/certificates",
    "/etc/grid-security/vomsdir", "/var/cache/fontconfig", "/var/lib/texmf", "/var/lib/sss/mc",
)  # fmt: skip
_NAME_SERVICES = ("/run/nscd", "/var/lib/sss/pipes/nss", "/run/systemd/resolve")
_DEVICES = ("null", "zero", "full", "random", "urandom", "nvidia", "dri", "kfd", "infiniband")
_BESIDE_BIN = ("lib", "lib64", "libexec", "share", "include", "etc", "data", "pyvenv.cfg")

_PRIVATE = ("/tmp", "/var/tmp", SHARED_MEMORY, "/run", "/home", "/etc/grid-security")
_PRIVATE_TO_ROOT = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_PRIVATE_IN_HOME = (".ssh", ".globus", ".gnupg", ".config", ".local/share")
_CREDENTIALS = ("X509_USER_PROXY", "X509_USER_KEY", "BEARER_TOKEN_FILE", "KRB5CCNAME")
_MOST_MOUNTS = 64


class Paths:
    """Works out rules that leave the private paths closed. `private` has the site's own."""

    def __init__(self, private: Iterable[str]) -> None:
        self.of_site = set(map(os.path.realpath, private))
        self._homes = set(map(os.path.realpath, _homes())) - {"/"}
        keys = [
            *(f"{home}/{name}" for home in self._homes for name in _PRIVATE_IN_HOME),
            *(os.environ[name].removeprefix("FILE:") for name in os.environ.keys() & _CREDENTIALS),
        ]
        self._keys = set(map(os.path.realpath, filter(os.path.exists, keys)))
        more = [*_PRIVATE, *(() if os.geteuid() else _PRIVATE_TO_ROOT)]
        existing = map(os.path.realpath, filter(os.path.exists, more))
        self.private = {*self.of_site, *self._homes, *self._keys, *existing}

    def private_in(self, path: str) -> list[str]:
        """The private paths that are this one, or lie under it."""
        folder = f"{path.rstrip('/')}/"
        return sorted(each for each in self.private if f"{each}/".startswith(folder))

    def around(self, paths: Iterable[str], rights: int) -> Iterator[Rule]:
        """Rules for all of these paths but their private parts.

        Landlock has no exceptions, so a folder with such a part is allowed entry by entry.
        """
        pending = [os.path.realpath(path) for path in paths if path.startswith("/")]
        for path in pending:
            if not self.private_in(path):
                yield path, rights
            elif path not in self.private:
                pending += [each.path for each in _entries(path) if not each.is_symlink()]

    def unchangeable(self, written: Collection[str]) -> list[str]:
        """The site's paths and the account's keys that can be read-only while these are written.

        A file cannot be renamed from one mount to another, so the way to a written path is spared.
        """

        def is_apart(path: str) -> bool:
            return not any(is_within(each, path) or is_within(path, each) for each in written)

        found = []
        for path in self.of_site | self._keys:
            if is_apart(path):
                found.append(path)
            elif path in self.of_site:
                inside = [each.path for each in _entries(path) if not each.is_symlink()]
                # A cluster's scratch folder has an entry for each batch job.
                found += filter(is_apart, inside if len(inside) <= _MOST_MOUNTS else ())
        return found

    def unlisted_modules(self, program: str) -> list[str]:
        """The Python modules beside a program, if Landlock cannot let its folder be listed."""
        real = os.path.realpath(program)
        folder = os.path.dirname(real)
        entries = _entries(folder) if self.private_in(folder) else []
        return sorted(each.path for each in entries if each.path != real and _is_module(each))

    def links_towards(self, folder: str, paths: Iterable[str]) -> list[str]:
        """The symbolic links on the way from a folder to these paths, but for the site's."""
        way = {folder}
        for path in paths:
            while is_within(path := os.path.dirname(path), folder) and path not in way:
                way.add(path)
        outside = [each for each in way if not any(is_within(each, it) for it in self.of_site)]
        return [each.path for path in outside for each in _entries(path) if each.is_symlink()]

    def for_program(self, program: str, variables: Mapping[str, str]) -> dict[str, int]:
        """The rights that it needs to run: on the system, on its own folder and on its PATH."""
        own = [program, *_interpreter(program)]
        own += map(os.path.realpath, tuple(own))
        folders = [*map(os.path.dirname, own), *variables.get("PATH", "").split(":")]
        folders += map(os.path.dirname, (sys.executable, os.path.realpath(sys.executable)))
        installed = [
            f"{os.path.dirname(folder)}/{name}"
            for folder in set(folders)
            for name in (_BESIDE_BIN if folder.endswith("/bin") else ())
        ]
        installed += [os.path.dirname(each) for each in folders if each.endswith("/shims")]  # pyenv
        installed += variables.get("LD_LIBRARY_PATH", "").split(":")
        package = os.path.dirname(gridkit.__file__)  # for gk-timeleft and its kin
        installed += [variables.get("MACHINEFEATURES", ""), package]
        for home in (self._homes - self.of_site).intersection(map(os.path.dirname, own)):
            installed += [each.path for each in _entries(home) if _is_public_file(each)]
        wanted = filter(os.path.exists, {*_SYSTEM, *own, *folders, *installed})
        devices = [each.path for each in _entries("/dev") if each.name.startswith(_DEVICES)]
        return {
            **dict(self.around([os.path.dirname(package)], LIST)),
            **dict(self.around(wanted, READ)),
            **dict(self.around(_NAME_SERVICES, READ | CONNECT)),
            **dict.fromkeys(devices, WRITE),
        }


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def folder_to_cover(modules: Iterable[str], rules: Collection[str]) -> str:
    """The folder of these modules, if any may be read. Empty for /, which no mount can cover."""
    return next((each.rpartition("/")[0] for each in modules if each in rules), "")


def _is_module(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith(".py") or os.path.exists(f"{entry.path}/__init__.py")


def _homes() -> list[str]:
    homes = [os.environ.get("HOME") or "/"]
    try:
        return [*homes, pwd.getpwuid(os.geteuid()).pw_dir]
    except KeyError:
        return homes


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _is_public_file(entry: os.DirEntry[str]) -> bool:
    """Whether a file is visible and readable to all, as no key or credential is."""
    is_plain = entry.is_file(follow_symlinks=False) and not entry.name.startswith(".")
    return is_plain and bool(entry.stat().st_mode & stat.S_IROTH)


def _interpreter(program: str) -> list[str]:
    try:
        with open(program, "rb") as file:
            line = file.readline(256)
    except OSError:
        return []
    return list(map(os.fsdecode, line[2:].split()[:1])) if line.startswith(b"#!") else []

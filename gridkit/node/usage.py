"""What /proc says about a job's processes."""

from __future__ import annotations

import os

from gridkit.base.files import list_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator

_PARENT, _FLAGS = 1, 6
_NO_EXEC_YET = 0x40  # the kernel's PF_FORKNOEXEC
_LITTLE = 0.1  # of a sum, which is not worth a slow count of the shared pages
_CPU_TIMES = slice(11, 15)  # its own, and those of the children that it has waited for


def cpu_seconds_of_job(features: str) -> float:
    """The CPU seconds of the oldest ancestor with this $JOBFEATURES, and all below it."""
    mark = os.fsencode(f"JOBFEATURES={features}")
    top = pid = os.getpid()
    while (fields := _status(pid)) and (pid := int(fields[_PARENT])):
        if mark in starting_environment(pid):
            top = pid
    return cpu_seconds_of_tree(top)


def cpu_seconds_of_tree(top: int) -> float:
    ticks = sum(sum(map(int, _status(pid)[_CPU_TIMES])) for pid in process_tree(top))
    return ticks / os.sysconf("SC_CLK_TCK")


def process_tree(top: int, without: Container[int] = ()) -> Iterator[int]:
    """A process and its descendants. Parents come first, so that no sum counts a child twice."""
    children_of = _children if os.path.exists("/proc/thread-self/children") else _family().pop
    pending = [top]
    while pending:
        yield (pid := pending.pop())
        try:
            pending += [child for child in children_of(pid) if child not in without]
        except (KeyError, OSError):
            pass


def bytes_written_by_tree(top: int, counter: bytes) -> int:
    """The sum of a counter in /proc/PID/io, which includes the children that have ended."""
    return sum(_counter(f"/proc/{pid}/io", counter) for pid in process_tree(top))


def memory_limit() -> int:
    """The bytes of memory that the machine has, or that this process's control groups allow."""
    limits = [_machine_memory()]
    limits += [int(text) for text in _memory_settings("limit_in_bytes", "max") if text.isdigit()]
    return min(limits)


def _machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def own_kill_counter(most: float) -> str:
    """The file that counts this control group's kills, if it is held to `most` bytes or fewer."""
    if memory_limit() > min(most, _machine_memory() - 1):
        return ""
    return next(filter(_read, _memory_files("oom_control", "events")), "")


def is_killed_as_a_group() -> bool:
    """Whether the kernel's kill of one process for want of memory would take this one too."""
    return b"1" in _memory_settings("oom.group", "oom.group")


def _memory_settings(in_version_1: str, in_version_2: str) -> Iterator[bytes]:
    return (_read(path).strip() for path in _memory_files(in_version_1, in_version_2))


def _memory_files(in_version_1: str, in_version_2: str) -> Iterator[str]:
    """A file of this process's control group, and of each above it."""
    for line in os.fsdecode(_read("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        root, name = ("/memory", in_version_1) if controllers == "memory" else ("", in_version_2)
        while group and controllers in ("", "memory"):
            yield f"/sys/fs/cgroup{root}{group}/memory.{name}"
            group = "" if group == "/" else os.path.dirname(group)


def memory_of_descendants(top: int) -> int:
    """The bytes that they hold and no file backs. A page that several share counts once."""
    pages = {pid: _read(f"/proc/{pid}/statm").split() for pid in process_tree(top)}
    held = {
        pid: (int(counts[1]) - int(counts[2])) * os.sysconf("SC_PAGE_SIZE")
        for pid, counts in pages.items()
        # Between vfork and exec, a child shows its parent's memory as its own.
        if pid != top and counts and counts != pages.get(_parent_until_exec(pid))
    }
    total, largest = sum(held.values()), max(held.values(), default=0)
    if total - largest <= total * _LITTLE:
        return total
    shares = (min(size, _fair_share(pid) or size) for pid, size in held.items())
    return max(largest, sum(shares))


def _fair_share(pid: int) -> int:
    """Its bytes, with each page divided among those who have it; 0 if that is not known."""
    text = _read(f"/proc/{pid}/smaps_rollup")
    figure = (text.partition(b"\nPss_Anon:")[2] or text.partition(b"\nPss:")[2]).split()
    return int(figure[0]) << 10 if figure else 0


def _parent_until_exec(pid: int) -> int:
    """Its parent; 0 once it has started a program of its own."""
    fields = _status(pid)
    return int(fields[_PARENT]) if fields and int(fields[_FLAGS]) & _NO_EXEC_YET else 0


def own_peak_kibibytes() -> int:
    """The most that this program has held. getrusage would count those before its exec too."""
    figure = _read("/proc/self/status").partition(b"\nVmHWM:")[2].split()
    return int(figure[0]) if figure else 0


def memory_kills(counter: str = "/proc/vmstat") -> int:
    """How many processes the kernel has killed for want of memory, by default on the machine."""
    return _counter(counter, b"oom_kill ")


def _counter(path: str, name: bytes) -> int:
    return int(_read(path).partition(b"\n" + name)[2].partition(b"\n")[0] or 0)


def starting_environment(pid: int) -> list[bytes]:
    """NAME=value for each variable. Nothing for a process that is gone, or another user's."""
    return _read(f"/proc/{pid}/environ").split(b"\0")


def process_ids() -> list[int]:
    return [int(name) for name in list_folder("/proc") if name.isdigit()]


def _children(pid: int) -> list[int]:
    threads = f"/proc/{pid}/task"
    lists = (_read(f"{threads}/{thread}/children") for thread in os.listdir(threads))
    return [int(child) for listed in lists for child in listed.split()]


def _family() -> dict[int, list[int]]:
    """Every process's children, for kernels that do not list them."""
    family: dict[int, list[int]] = {}
    for pid in process_ids():
        if fields := _status(pid):
            family.setdefault(int(fields[_PARENT]), []).append(pid)
    return family


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the program's name, which may hold anything."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""

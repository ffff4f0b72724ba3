"""systemd as process 1 of a root that has this machine's programs and none of its services."""

import os

# Only the journal is started. The kernel's settings are read-only, and the devices are harmless.
_MAKE_ROOT = """
    mkdir m; mount -t tmpfs tmpfs m; cd m; mkdir upper work root; mount -t tmpfs -o mode=755 tmpfs root
    cd root; mkdir -p usr etc/sudoers.d etc/logrotate.d dev proc sys run root home old \
        tmp var/tmp var/lib/logrotate var/log; chmod 1777 tmp var/tmp; ln -s /run var/run
    mount -t overlay overlay -o lowerdir=/usr,upperdir=../upper,workdir=../work usr
    for link in bin sbin lib lib64; do ln -s usr/$link $link; done
    for name in passwd group hosts login.defs pam.d security os-release alternatives; do
        cp -a /etc/$name etc
    done
    printf 'root ALL = (ALL) ALL\\n@includedir /etc/sudoers.d\\n' > etc/sudoers
    echo 0123456789abcdef0123456789abcdef > etc/machine-id
    mount -t tmpfs -o mode=755 tmpfs dev; mkdir dev/pts dev/shm
    for name in null zero full random urandom tty; do cp -a /dev/$name dev; done
    mount -t devpts -o newinstance devpts dev/pts; ln -s pts/ptmx dev/ptmx
    cd usr/lib/systemd; rm -rf system/*.wants user/*.wants *-generators
    mkdir system/sysinit.target.wants; ln -s ../systemd-journald.service system/sysinit.target.wants
"""
_BOOT = """
    cd m/root; mount -t proc proc proc; mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup
    pivot_root . old; umount -l /old
    exec env -i container=other /usr/lib/systemd/systemd --unit=multi-user.target
"""


class Systemd:
    """It boots inside a Namespace, whose folder it sees under the same path."""

    def __init__(self, space):
        assert os.path.exists("/usr/lib/systemd/systemd"), "systemd is not installed"
        self.space = space
        self._group = f"cgroups/{space.folder.name}"

    def __enter__(self):
        space = self.space
        space.run("sh", "-ec", _MAKE_ROOT)
        share = f"mkdir m/root{space.folder}; mount --bind {space.folder} m/root{space.folder}"
        space.run("sh", "-ec", f"{share}; mkdir cgroups; mount -t cgroup2 cgroup2 cgroups")
        space.run("mkdir", self._group)
        try:
            enter = f'echo $$ > {self._group}/cgroup.procs; exec unshare -mCipf sh -ec "$0"'
            self._daemon = space.start("systemd", "sh", "-ec", enter, _BOOT)
            self._pid = space.wait_for(self._find)
            space.wait_for(lambda: self.sh("systemctl is-system-running", None) == "running\n")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.space.run("sh", "-c", f"echo 1 > {self._group}/cgroup.kill")
        removal = ("find", self._group, "-depth", "-type", "d", "-delete")
        self.space.wait_for(lambda: not self.space.run(*removal, status=None).returncode)

    def sh(self, lines, status=0):
        """What a shell script prints, run as root."""
        words = ("nsenter", "-a", "-t", self._pid, "env", "HOME=/root", "sh", "-ec", lines)
        return self.space.run(*words, status=status).stdout

    def _find(self):
        return self.space.run("pgrep", "-ox", "systemd", status=None).stdout.strip()

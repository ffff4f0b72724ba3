import fcntl
import os
import pty
import struct
import termios

from sites import Background, drain, submit, write
from support import read_terminal


def test_a_terminal_gets_a_view_that_fits_and_then_its_screen_back(gk, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    job_id = submit("--name", "核" * 40, write("job.jdl", 'Executable = "/bin/true";'))
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with Background("gk-status", "--watch", job_id, "unknown", stdout=terminal) as watch:
        os.close(terminal)
        shown = b""
        while b"\x1b[J" not in shown:
            shown += os.read(screen, 4096)
        drain()
        shown += read_terminal(screen)
        assert watch.process.wait() == 2
    live, _, after = shown.decode().partition("\x1b[?1049l")
    error, _, row, *_ = live.partition("\x1b[J")[0].split("\x1b[K\r\n")
    assert error == "\x1b[?1049h\x1b[Hthere is no job unknown"
    assert row.startswith("queued")
    assert len(row) + row.count("核") in (78, 79)
    assert after.splitlines()[1].split()[:3] == [job_id, "done", "1/1"]


def test_with_nothing_going_on_it_is_a_plain_status(gk):
    gk("gk-hold", submit(write("job.jdl", 'Executable = "/bin/true";')))
    assert gk("gk-status", "--watch").stdout == gk("gk-status").stdout != ""

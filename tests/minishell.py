"""Asking gk-shell as sshd would, and an ssh that reaches it with no network.

Run as a program, this is that ssh. The host `NAME` is the site in the folder $BROKERS/NAME, and
the user is the nick. $BROKERS/NAME.cuts holds one fault for each connection to come.
$BROKERS_BIN names the commands of another version.
"""

import base64
import io
import os
import subprocess
import sys
import threading

BIN = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "bin")


def public_key(seed):
    kind = b"ssh-ed25519"
    blob = len(kind).to_bytes(4, "big") + kind + (32).to_bytes(4, "big") + seed.encode().ljust(32)
    return f"ssh-ed25519 {base64.b64encode(blob).decode()} {seed}@example.org"


def packed(files, form=None):
    """A tar.gz. A value is a file's text, or the fields of some other kind of member."""
    import tarfile

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", format=form or tarfile.PAX_FORMAT) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            data = content.encode() if isinstance(content, str) else b""
            member.size = len(data)
            for field, value in content.items() if isinstance(content, dict) else ():
                setattr(member, field, value)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def ask(nick, request, data=b"", status=0, env=None):
    done = subprocess.run(
        [sys.executable, f"{BIN}/gk-shell", nick],
        env={**os.environ, "SSH_ORIGINAL_COMMAND": request, **(env or {})},
        input=data,
        capture_output=True,
        timeout=120,
        check=False,
    )
    done.raw, done.stderr = done.stdout, done.stderr.decode()
    done.stdout = done.raw.decode(errors="replace")
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, f"exit {done.returncode}: {done.stderr}"
    return done


def _copy(source, target, limit, cut):
    while limit != 0 and (data := os.read(source, 65536 if limit < 0 else min(limit, 65536))):
        limit -= len(data) if limit > 0 else 0
        try:
            target.write(data)
            target.flush()
        except BrokenPipeError:
            return
    if limit == 0:
        cut()


def _ssh(arguments):
    nick, _, host = arguments[-2].partition("@")
    home = f"{os.environ['BROKERS']}/{host}"
    with open(f"{home}.connections", "a") as log:
        print(arguments[-1], file=log)
    fault = "none 0"
    if os.path.exists(f"{home}.cuts"):
        with open(f"{home}.cuts") as file:
            fault, *later = [*file.read().splitlines(), fault]
        with open(f"{home}.cuts", "w") as file:
            file.writelines(f"{line}\n" for line in later)
    kind, count = fault.split()
    if kind == "down" or not os.path.isdir(home):
        print(
            f"ssh: {'Connection refused' if kind == 'down' else 'Could not resolve hostname'}",
            file=sys.stderr,
        )
        return 255
    command = [sys.executable, f"{os.environ.get('BROKERS_BIN', BIN)}/gk-shell", nick]
    environment = {"GRIDKIT_HOME": home, "SSH_ORIGINAL_COMMAND": arguments[-1]}
    if kind == "none":
        os.execve(command[0], command, environment)
    shell = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )

    def cut():
        os._exit(255)  # the broker's end goes on, as it does under sshd

    def upstream():
        _copy(0, shell.stdin, int(count) if kind == "up" else -1, cut)
        shell.stdin.close()

    threading.Thread(target=upstream, daemon=True).start()
    _copy(shell.stdout.fileno(), sys.stdout.buffer, int(count) if kind == "back" else -1, cut)
    return shell.wait()


if __name__ == "__main__":
    sys.exit(_ssh(sys.argv[1:]))

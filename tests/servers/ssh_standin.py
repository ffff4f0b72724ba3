"""A stand-in for ssh, whose far host is a home folder with a chatty login. It can cut and refuse."""

import json
import os
import select
import subprocess
import sys

SETTINGS = {
    "shell": "/bin/sh",
    "path": "/usr/bin:/bin",
    "refusals": {},  # what ssh says, by DEST; "" stands for all
    "hung": [],  # each DEST whose login never answers
    "cuts": [],  # for each login in turn: "up" or "down", and the bytes after which it is cut
    "stalls": False,  # in place of a cut, it falls silent
    "counts": False,  # the bytes that go each way
}


class StandInSsh:
    def __init__(self, folder):
        self.folder = str(folder)
        self.command = f"{self.folder}/ssh"

    def install(self, **settings):
        os.makedirs(self.folder, exist_ok=True)
        self._write({**SETTINGS, **settings})
        with open(self.command, "w") as file:
            file.write(f"#!{sys.executable} -IS\nimport sys\n")
            file.write(f"sys.path.append({os.path.dirname(__file__)!r})\n")
            file.write(f"from ssh_standin import StandInSsh\nStandInSsh({self.folder!r}).main()\n")
        os.chmod(self.command, 0o755)
        return self

    def home(self, destination):
        return f"{self.folder}/homes/{destination}"

    def set(self, **settings):
        self._write({**self._read(), **settings})

    def logins(self):
        """The arguments of each attempt, but for the remote command."""
        return self._lines("logins")

    def carried(self, direction):
        """The bytes that have gone one way, in connections that have ended."""
        return sum(each[direction] for each in self._lines("carried"))

    def main(self):
        *words, command = sys.argv[1:]
        settings, destination = self._read(), words[-1]
        self._append("logins", words)
        if said := settings["refusals"].get(destination) or settings["refusals"].get(""):
            print(said, file=sys.stderr)
            sys.exit(255)
        if destination in settings["hung"]:
            sys.exit(sys.stdin.read())
        os.makedirs(home := self.home(destination), 0o700, exist_ok=True)
        os.chdir(home)
        os.write(1, b"Welcome!\n\xff no newline")
        line, environment = (
            [settings["shell"], "-c", command],
            {"HOME": home, "PATH": settings["path"]},
        )
        if not settings["cuts"] and not settings["counts"]:
            os.execve(line[0], line, environment)
        self.set(cuts=settings["cuts"][1:])
        far = subprocess.Popen(line, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._relay(far, dict(settings["cuts"][:1]), settings["stalls"])

    def _relay(self, far, limits, stalls):
        ends = {"up": (0, far.stdin.fileno()), "down": (far.stdout.fileno(), 1)}
        carried, unsent = dict.fromkeys(ends, 0), dict.fromkeys(ends, b"")
        for _, sink in ends.values():
            os.set_blocking(sink, False)
        try:
            while all(carried[way] < limit for way, limit in limits.items()):
                sources = [source for way, (source, _) in ends.items() if not unsent[way]]
                sinks = [sink for way, (_, sink) in ends.items() if unsent[way]]
                readable, writable, _ = select.select(sources, sinks, [])
                for way, (source, sink) in ends.items():
                    if source in readable:
                        most = min(1 << 16, limits.get(way, 1 << 62) - carried[way])
                        unsent[way] = os.read(source, most)
                        if not unsent[way]:
                            return
                    if sink in writable:
                        count = os.write(sink, unsent[way])
                        carried[way], unsent[way] = carried[way] + count, unsent[way][count:]
            if stalls:
                far.wait()
        except BrokenPipeError:
            pass
        finally:
            self._append("carried", carried)
            os._exit(255)

    def _lines(self, name):
        if not os.path.exists(f"{self.folder}/{name}"):
            return []
        with open(f"{self.folder}/{name}") as file:
            return list(map(json.loads, file))

    def _append(self, name, value):
        with open(f"{self.folder}/{name}", "a") as file:
            file.write(f"{json.dumps(value)}\n")

    def _read(self):
        with open(f"{self.folder}/settings") as file:
            return json.load(file)

    def _write(self, settings):
        with open(draft := f"{self.folder}/settings.{os.getpid()}", "w") as file:
            json.dump(settings, file)
        os.rename(draft, f"{self.folder}/settings")

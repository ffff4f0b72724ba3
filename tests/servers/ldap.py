"""Debian's slapd with the GLUE schemas, on loopback, run as whoever runs the tests."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support import wait_until

SCHEMAS = Path("/etc/ldap/schema")
GLUE_SCHEMAS = ["Glue-CORE", "Glue-MDS", "Glue-CE", "Glue-CESEBind", "Glue-SE", "GLUE20"]

_ROOTS = {
    "grid": "dn: o=grid\nobjectClass: organization\no: grid\n\n"
    "dn: Mds-Vo-name=local,o=grid\nobjectClass: Mds\nMds-Vo-name: local\n\n",
    "glue": "dn: o=glue\nobjectClass: organization\no: glue\n\n",
}


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"no {name}; install slapd, ldap-utils and glue-schema"
    return found


class Server:
    def __init__(self, port):
        self.port = port
        self.url = f"ldap://127.0.0.1:{port}"

    def command(self, base, *options):
        return " ".join([_program("ldapsearch"), "-x", "-H", self.url, "-b", base, *options])

    def search(self, base, *options):
        done = subprocess.run(
            self.command(base, *options).split(), capture_output=True, text=True, check=False
        )
        return done.stdout

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def load(folder, grid, glue):
    """Put these entries under o=grid and o=glue. Returns slapd's command, up to its URL.

    slapadd holds them to the schemas.
    """
    lines = [f"include {SCHEMAS}/{name}.schema" for name in ["core", *GLUE_SCHEMAS]]
    lines += ["modulepath /usr/lib/ldap", "moduleload back_mdb", "sizelimit unlimited"]
    for name in _ROOTS:
        (folder / name).mkdir()
        lines += ["database mdb", f"suffix o={name}", f"directory {folder / name}", "dbnosync"]
    settings = folder / "slapd.conf"
    settings.write_text("\n".join(lines) + "\n")
    for name, entries in (("grid", grid), ("glue", glue)):
        add = [_program("slapadd"), "-f", settings, "-b", f"o={name}"]
        subprocess.run(add, input=_ROOTS[name] + entries, text=True, check=True)
    return [_program("slapd"), "-d", "none", "-f", settings, "-h"]


@contextmanager
def directory(folder, grid, glue):
    slapd = load(folder, grid, glue)
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        server = Server(spare.getsockname()[1])
    with subprocess.Popen([*slapd, server.url]) as process:
        try:
            wait_until(lambda: process.poll() is not None or server.is_up())
            assert process.poll() is None, "slapd did not start"
            yield server
        finally:
            process.terminate()

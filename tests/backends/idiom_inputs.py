"""The small inputs that the scripts in idioms/ work on."""

import gzip
import io
import os
import sqlite3
import tarfile

from sites import script, write

FOLDERS = ("samples", "project", "tools", "model")

_TEXTS = {
    "notes.txt": "first line\n",
    "numbers.txt": "".join(f"{number}\n" for number in range(100)),
    "table.csv": "name,group\nana,a\nben,b\neva,a\n",
    "settings.ini": "steps = 10\n",
    "variables.sh": "TEMPERATURE=300\n",
    "samples/a.txt": "a\n",
    "samples/b.txt": "bb\n",
    "samples/deep/er/c.txt": "ccc\n",
    "model/__init__.py": "",
    "model/physics.py": "def energy(mass):\n    return mass * 9\n",
    "project/Makefile": "all: stale.out fresh.out\n%.out: source.txt\n\ttr a-z A-Z < $< > $@\n",
    "project/stale.out": "out of date\n",
    "project/source.txt": "source\n",
    "project/fresh.out": "up to date\n",
}


def make_inputs(folder):
    for path, text in _TEXTS.items():
        write(folder / path, text)
    for day, name in enumerate(("stale.out", "source.txt", "fresh.out")):
        os.utime(folder / "project" / name, (1.6e9 + day * 86400,) * 2)
    script(folder / "tools/count-lines", 'wc -l < "$1"')
    (folder / "grid.bin").write_bytes(bytes(8192))
    (folder / "reads.fa.gz").write_bytes(gzip.compress(b">one\nACGT\n>two\nTTGA\n", mtime=0))
    with tarfile.open(folder / "archive.tar.gz", "w:gz") as archive:
        for name in ("one", "two"):
            member = tarfile.TarInfo(f"unpacked/{name}.txt")
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    database = sqlite3.connect(folder / "runs.db")
    database.executescript("CREATE TABLE runs (number); INSERT INTO runs VALUES (1);")
    database.close()

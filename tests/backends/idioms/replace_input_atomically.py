#!/usr/bin/env python3
import os
import tempfile

with open("notes.txt") as old, tempfile.NamedTemporaryFile("w", dir=".", delete=False) as new:
    new.write(old.read().upper() + "AGAIN\n")
os.replace(new.name, "notes.txt")

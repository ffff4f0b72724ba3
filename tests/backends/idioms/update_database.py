#!/usr/bin/env python3
import sqlite3

database = sqlite3.connect("runs.db")
database.execute("PRAGMA journal_mode = WAL")
with database:
    database.execute("INSERT INTO runs VALUES (2)")
print(database.execute("SELECT count(*) FROM runs").fetchone())
database.close()

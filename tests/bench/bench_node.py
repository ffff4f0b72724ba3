"""What runs for every job on every node, against a bare interpreter start."""

import os
import sys

from harness import gridkit, medians, report, timed

ROUNDS = 101
TARGET = 2.5


def run(folder):
    machine = folder / "var/lib/gridkit/machinefeatures"
    settings = folder / "node.conf"
    settings.write_text(
        f"[jobs]\nfolder = {folder}/jobs\nmachinefeatures = {machine}\npath = {folder}\n"
    )
    squeue = folder / "squeue"
    squeue.write_text("#!/bin/sh\necho '7|1800000000|1:30:00|2G|cpu=4,mem=2G,node=1'\n")
    squeue.chmod(0o755)
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTHON")},
        "MACHINEFEATURES": str(machine),
        "JOBFEATURES": str(folder / "job"),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_CPUS_PER_NODE": "4",
    }
    timed(gridkit("gk-machinefeatures", "set", "--root", folder, "--hs06-per-core", 11.25))
    limits = ["--wall", "2h", "--cpu", "6h", "--cores", 4]
    write = gridkit("gk-jobfeatures", "write", "--config", settings, "--job-id", 7, *limits)
    hook = gridkit("gk-jobfeatures", "hook", "--config", settings, "slurm")
    timed([*write, "--dir", folder / "job"], env=environment)

    def seconds(command):
        return timed(command, env=environment)

    def for_a_new_job(command):
        seconds([*hook, "end"])
        return seconds(command)

    measures = {
        "gk-jobfeatures write": lambda: for_a_new_job(write),
        "Slurm's Prolog, less its squeue": lambda: (
            for_a_new_job([*hook, "start"]) - seconds([squeue])
        ),
        "Slurm's TaskProlog": lambda: seconds([*hook, "export"]),
        "Slurm's Epilog": lambda: seconds([*hook, "end"]),
        "gk-timeleft": lambda: seconds(gridkit("gk-timeleft")),
        "gk-timeleft --json": lambda: seconds(gridkit("gk-timeleft", "--json")),
    }
    bare, *others = medians(ROUNDS, lambda: seconds([sys.executable, "-c", ""]), *measures.values())
    report("a bare interpreter start", bare * 1000, "ms")
    for title, each in zip(measures, others):
        report(title, each / bare, "x a bare start", at_most=TARGET)

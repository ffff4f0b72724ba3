"""A real Slurm: munged, slurmctld and a slurmd for each node, in a namespace of their own.

    with Slurm() as slurm:
        job = slurm.submit("hostname", "-p", "long", user="alice")
        slurm.wait(job)
        slurm.run("sinfo")

Slurm's commands reach it only from inside, so start whatever calls them with `run` or `command`.
Debian's packages: slurmctld, slurmd, slurm-client and munge.
"""

import os

from servers.namespace import ADDRESS, HOST, Namespace

NODES = ("wn1", "wn2")
CORES = 4  # for each node; config_overrides lets it claim more than there are
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY")

_SETTINGS = f"""
ClusterName=test
SlurmctldHost={HOST}({ADDRESS})
SlurmctldPort=16817
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$D/munge/sock
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool/%n
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
JobCompType=jobcomp/filetxt
JobCompLoc=$D/jobcomp.txt
"""
_SELECTION = "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=100"
_PARTITIONS = """
PartitionName=grid Nodes=ALL Default=YES MaxTime=2-00:00:00 DefaultTime=60
PartitionName=long Nodes=ALL MaxTime=INFINITE
"""


class Slurm(Namespace):
    """`settings` are more lines for slurm.conf, in which $D stands for `folder`.

    `before_start(slurm)` can put in place the files that they name. `selection` has the lines
    that say how nodes are shared.
    """

    def __init__(
        self,
        settings="",
        nodes=NODES,
        partitions=_PARTITIONS,
        before_start=None,
        selection=_SELECTION,
    ):
        super().__init__("munged", "slurmctld", "slurmd", "sbatch")
        self.nodes = nodes
        self.daemons = {}
        self.environment["SLURM_CONF"] = str(self.folder / "slurm.conf")
        try:
            self._configure(f"{_SETTINGS}{selection}\n{settings}\n", partitions)
            if before_start:
                before_start(self)
            self._start_munge()
            for name in ("slurmctld", *nodes):
                self.start_daemon(name)
            self.wait_for(lambda: self.node_states() == dict.fromkeys(nodes, "idle"))
        except BaseException:
            self.close()
            raise

    def start_daemon(self, name):
        """`name` is slurmctld or a node."""
        words = ("slurmctld", "-D") if name == "slurmctld" else ("slurmd", "-D", "-N", name)
        self.daemons[name] = self.start(name, *words)

    def kill_daemon(self, name):
        self.stop(self.daemons.pop(name))

    def node_states(self):
        lines = self.run("sinfo", "-h", "-N", "-o", "%N %T", status=None).stdout.splitlines()
        return dict(line.split() for line in lines)

    def submit(self, script, *options, user="alice"):
        """Returns the job's id."""
        text = f"#!/bin/sh\n{script}\n"
        return self.run("sbatch", "--parsable", *options, user=user, stdin=text).stdout.strip()

    def states(self, job):
        """One for each element of an array."""
        return self.run("squeue", "-h", "-r", "-t", "all", "-j", job, "-o", "%T").stdout.split()

    def wait(self, job):
        self.wait_for(lambda: all(state in ENDED for state in self.states(job)))
        return self.states(job)

    def output(self, job, user="alice"):
        return (self.home(user) / f"slurm-{job}.out").read_text()

    def _configure(self, settings, partitions):
        for at, node in enumerate(self.nodes):
            (self.folder / "spool" / node).mkdir(parents=True)
            settings += f"NodeName={node} NodeHostname={HOST} NodeAddr={ADDRESS} "
            settings += f"Port={16818 + at} CPUs={CORES} RealMemory=4000\n"
        (self.folder / "state").mkdir()
        text = (settings + partitions).replace("$D", str(self.folder))
        (self.folder / "slurm.conf").write_text(text)

    def _start_munge(self):
        folder = self.folder / "munge"
        folder.mkdir()
        (folder / "key").write_bytes(os.urandom(1024))
        (folder / "key").chmod(0o600)
        files = (f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed"))
        self.start("munged", "munged", "--foreground", f"--socket={folder}/sock", *files)
        self.wait_for((folder / "sock").exists)

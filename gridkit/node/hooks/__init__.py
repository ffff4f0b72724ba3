"""What runs before and after each job of a batch system. See gk-jobfeatures(8)."""

SYSTEMS = ("gridengine", "htcondor", "lsf", "openpbs", "slurm", "torque")
EVENTS = ("start", "export", "end")

"""What runs before and after each job of a batch system. See gk-jobfeatures(8)."""

SYSTEMS = ("gridengine", "htcondor", "lsf", "openpbs", "slurm", "torque")
EVENTS = ("start", "export", "end")
# A job that gets no features must not keep its submitter's, if one job has sent another.
UNSET = "unset JOBFEATURES"

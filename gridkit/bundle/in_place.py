"""What the site and the runner agree on for a workunit that runs in its submitter's own folder."""

from __future__ import annotations

import re

NOT_ITS_FOLDER = "the node does not see the job's working directory"  # the cause of a fault

# The variables by which a batch system describes its job. In a batch job, the submitter's own
# would describe another one.
is_batch_variable = re.compile(
    r"SLURM_(?!CONF$)|SLURMD_|PBS_|LSB_|SGE_(?!ROOT$|CELL$)|_CONDOR_|PMIX?_"
    r"|(HOST|HOSTNAME|JOB_ID|JOB_NAME|NSLOTS|NHOSTS|PE_HOSTFILE|QUEUE|XDG_RUNTIME_DIR)$"
).match

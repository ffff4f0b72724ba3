"""Print the seconds that HyperQueue takes, once it is up, for so many /bin/true on two cores."""

import os
import sys
import time

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

streams = {"stdout": None, "stderr": None} if sys.argv[2] == "discard" else {}
with LocalCluster(os.getcwd(), WorkerConfig(cores=2)) as cluster:
    client = cluster.client()
    start = time.perf_counter()
    job = Job()
    for _ in range(int(sys.argv[1])):
        job.program(["/bin/true"], **streams)
    client.wait_for_jobs([client.submit(job)])
    print(time.perf_counter() - start)

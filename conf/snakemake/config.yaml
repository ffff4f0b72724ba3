# A Snakemake profile that makes gridkit the cluster. See gridkit-snakemake(7).
executor: cluster-generic
cluster-generic-submit-cmd: >-
  gk-submit --name {name} --cores {threads} --gpus {resources.gpu}
  $([ {resources.mem_mb} = 0 ] || echo --memory {resources.mem_mb}M)
  $([ {resources.runtime} = 0 ] || echo --deadline {resources.runtime}m)
cluster-generic-status-cmd: job-state
cluster-generic-cancel-cmd: gk-cancel
# With 0, nothing is asked for. Snakemake's own guess at the memory would keep cores idle.
default-resources: [mem_mb=0, runtime=0, gpu=0]
jobs: 1000
seconds-between-status-checks: 2
latency-wait: 90

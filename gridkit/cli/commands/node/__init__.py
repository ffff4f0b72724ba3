"""The commands for worker nodes, and for use inside a job."""

"""A workstation that is reached by ssh: a batch system of gridkit's own, for that host's cores."""

"""Machine and job features: a folder with one file for each key. See machinefeatures(5)."""

MACHINE_2011 = "/etc/machinefeatures"
MACHINE_2016 = "/var/lib/gridkit/machinefeatures"

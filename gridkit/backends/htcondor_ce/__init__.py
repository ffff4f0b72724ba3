"""An HTCondor-CE: the HTCondor scheduler, with a remote schedd and spooled files."""

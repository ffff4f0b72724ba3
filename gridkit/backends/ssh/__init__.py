"""CEs on the far end of an ssh connection. See gridkit-ssh(7)."""

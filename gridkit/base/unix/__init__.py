"""Processes, locks, wake-up pipes and system calls."""

"""Collecting results: the commit that makes a workunit done, and the retry policy."""

"""Evaluating an expression for all CEs at once."""

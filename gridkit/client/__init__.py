"""Reaching a broker over ssh."""

"""Whole jobs from path to path: the Python calls behind the commands."""

"""Comparing rows: tiles, the codes that screen their pairs, and the exact engine."""

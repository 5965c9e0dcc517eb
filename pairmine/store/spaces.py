"""Comparing the records that say which encoder made a store."""

from typing import Any


def differences(one: dict[str, Any], other: dict[str, Any]) -> str:
    """What sets two embedding spaces apart, or nothing. The name alone does not."""
    return " and ".join(key for key in one if key != "model" and one[key] != other.get(key))

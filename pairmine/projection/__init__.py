"""Learning the map W from pairs, and the head on its output. Start at `debiaser.py`."""

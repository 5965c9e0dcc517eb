"""What the job stands on: the machine, files, locks, atomic outputs, checkpoints and Ray."""

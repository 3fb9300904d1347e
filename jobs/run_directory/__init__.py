"""The stored state of a run: layout, lock, checkpoints, logs and copying."""

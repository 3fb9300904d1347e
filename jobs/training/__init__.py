"""Distributed training: the driver's loop, the trainer actors and their process group."""

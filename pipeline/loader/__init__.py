"""Convert streams of rows to batches, in one process or on Ray actors."""

"""One optimization step: losses, masking, the optimizer and warm starts."""

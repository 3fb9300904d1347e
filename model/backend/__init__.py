"""Device and precision selection, CUDA checks and host-device transfers."""

"""Cluster configuration and scripts for running Triveni on several nodes."""

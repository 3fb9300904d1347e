"""Ablations of the trainable modules, and linear probes of the frozen encoder layers."""

"""Resolve, load and save a trained model."""

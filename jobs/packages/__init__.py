"""Distribute a model: export a package, generate its model card, upload it and verify it."""

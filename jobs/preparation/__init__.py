"""Inventory and pin the sources of a recipe, and summarize the prepared data."""

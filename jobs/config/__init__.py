"""Recipes: schema, YAML parsing and overrides."""

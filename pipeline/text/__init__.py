"""Transcript cleaning, normalization, tokenization and label encoding."""

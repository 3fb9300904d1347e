"""Data preparation before training: pin shards, copy held-out clips and select usable rows."""

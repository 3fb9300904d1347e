"""Transcribe a corpus into Parquet shards: pseudo-labels, and an audit of existing transcripts."""

"""Convert audio files and their manifests into Parquet shards and a recipe."""

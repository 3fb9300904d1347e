"""List, read, cache, decode and write Parquet shards."""

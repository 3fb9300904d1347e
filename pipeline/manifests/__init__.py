"""Parse the manifests that `import`, `score` and `transcribe` read."""

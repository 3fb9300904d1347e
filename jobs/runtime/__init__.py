"""Ray: connection, resources, node checks, signals and metrics."""

"""Running many checks: here, in worker processes or on a cluster."""

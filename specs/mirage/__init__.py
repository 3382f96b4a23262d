"""The task graphs of Mirage's persistent kernel: their files, and their lowering to a `Plan`."""

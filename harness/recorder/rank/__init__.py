"""The process of one rank, and the server that forks it."""

"""The `schedproof` command: one module per subcommand."""

"""Report formats. Each `--format` is the module of that name, with `write(results, notes)`."""

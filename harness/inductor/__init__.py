"""Our order under Inductor's code generation. Only this package uses Inductor's private hooks."""

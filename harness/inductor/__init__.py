"""Our order under Inductor's code generation."""

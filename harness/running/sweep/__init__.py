"""Sweeps: planning and proving each point of a grid, with results that outlive the run."""

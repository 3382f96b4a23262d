"""The claims about a recorded run, and its findings at the lines of its source."""

"""The claims about rank programs, whichever front end gave them. Nothing here imports torch."""

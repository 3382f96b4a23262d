"""What a recorded run of an eager program is, how it is stored, and its way to rank programs.

Nothing here imports torch. `schedproof.recorder` makes recordings.
"""

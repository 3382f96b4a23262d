"""Schedules of `torch.distributed.pipelining`: their files, and their lowering to a plan."""

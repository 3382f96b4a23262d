"""Records an eager `torch.distributed` program on the CPU, with one process for each rank.

The parent runs `launch`, `parent` and `relay`. A rank runs `rank`, the dispatch mode of `operators`
and the stand-ins of `cuda`, `distributed` and `compiled`. Both run `files`.

A stand-in must never record an order that the real runtime does not promise. It must not keep a
tensor alive for longer than the real runtime does, either. Both mistakes would hide a race. A
stand-in that cannot state an effect adds `Unmodelled` to the trace, and one that makes a value up
adds `Guessed`.
"""

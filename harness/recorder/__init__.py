"""Records an eager `torch.distributed` program on the CPU, with one process for each rank."""

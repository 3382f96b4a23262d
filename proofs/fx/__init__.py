"""The claims about `torch.fx` graphs."""

"""The claim `same-values`: a rewritten graph computes what its baseline did."""

"""What the ranks of a job do, apart from how it was written down. Nothing here imports torch."""

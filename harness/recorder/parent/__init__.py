"""The process that starts the ranks and watches them. Nothing here imports torch."""

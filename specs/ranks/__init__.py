"""What the ranks of a job do, apart from how it was written down. Nothing here imports torch.

A front end gives a `program` for each rank. `rank_plan` turns each distinct one into queues,
`meetings` finds the launches of different ranks that meet, and `lowering` joins them in one `Plan`.
"""

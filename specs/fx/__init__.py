"""What a `torch.fx` graph means as a schedule.

graph -> `records` -> `effects` of each operator -> `aliases` -> `footprints` of each node
      -> `meetings` of launches across ranks -> `lowering` to one `Plan`
"""

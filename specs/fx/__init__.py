"""What a `torch.fx` graph means as a schedule.

graph -> `records` -> `effects` of each operator -> `aliases` -> `footprints` of each node
      -> a rank `program`, which `schedproof.specs.ranks` lowers
"""

"""Our order under Inductor's code generation.

`hook` calls the other modules as a compile goes on: `cache_key` when the caches are asked, `gate`
while the graph passes run, `order` and `stamp` before fusion, `emitted` when the code is loaded,
and `saving` when it is called.
"""

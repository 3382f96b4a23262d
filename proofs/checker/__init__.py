"""The `graph` engine: decides all five claims exactly, with no solver.

The idea: counters only rise, so a task that can start stays able to. One greedy run therefore
decides deadlock, and a precedes b just when b cannot start in the greedy run that holds a back.
The order of any complete run lines up each buffer's accesses, so that only neighbours in that
line have to be shown ordered.

The claim: a verdict holds for every interleaving and every duration of the tasks.

Left out: counters that fall or are compared for equality, memory fences, workers that never
become resident, and whether tasks really touch only what they declare.
"""

"""What a graph computes, as a program over storages.

graph -> `reader`, with the meanings in `moves` and `collectives` -> a value `program`
"""

"""The kinds of schedule that `verify` takes: one module for each, listed in `table`.

Every command loads all of these modules, to learn their flags. So each imports the code that
reads, lowers or checks inside the method that needs it, and no kind pays for another's.
"""

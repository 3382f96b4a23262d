"""The `z3` engine of `same-values`. It reads value programs, and none of the graph engine's work.

`addresses` (where a view's elements lie) -> `contents` (what a storage holds) -> `engine`
"""

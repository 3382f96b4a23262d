"""How long tests wait, and how much of a long search `make test` runs."""

from hypothesis import settings

#: Seconds after which something that should have ended counts as hung. Only a failing test waits
#: that long, so it is far above what a busy machine needs.
PATIENCE = 600


def sampled(cases, *, every):
    """One in `every` of the cases, or all of them under the nightly's Hypothesis profile."""
    is_nightly = not settings().derandomize
    return list(cases)[:: 1 if is_nightly else every]


def sampled_examples(count=None, *, every):
    """Settings that draw such a sample of `count` examples, or of as many as the profile draws."""
    return settings(max_examples=len(sampled(range(count or settings().max_examples), every=every)))

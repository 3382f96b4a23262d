"""The `Plan` model, its file and its timing."""

from schedproof.specs.plan.plan import Plan

__all__ = ["Plan"]

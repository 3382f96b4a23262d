"""Everything that speaks to Z3."""

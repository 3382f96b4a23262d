"""What schedules mean: plans, reports, file formats and lowerings."""

"""Pictures of a schedule and its findings: an HTML page, or a Chrome trace."""

"""Reports of plans and runs: stored JSON and Markdown, an HTML page, and Prometheus metrics."""

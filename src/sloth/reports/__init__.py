"""What sloth makes of run folders: comparisons, reports, model cards, terminal summaries and dashboards."""

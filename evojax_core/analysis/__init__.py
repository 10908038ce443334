"""Statistics and plots, on plain arrays and tables."""

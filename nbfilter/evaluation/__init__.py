"""Measures the filter's accuracy on labeled mail."""

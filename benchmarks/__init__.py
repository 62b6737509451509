"""Measurements that need public corpora or other filters, and so stay out of the tests."""

"""Persistence: the training log, which is authoritative, and the model snapshot, which is a cache of it."""

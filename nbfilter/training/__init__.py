"""Turns labeled messages into entries of the training log."""

"""Reads, parses and tags messages as bytes.

Nothing here regenerates a message from its parsed form, so its bytes and signatures are preserved.
"""

"""Detects the format of an attachment, and decodes its text and links within fixed limits."""

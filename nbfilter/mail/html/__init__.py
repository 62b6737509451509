"""Extracts the visible text, the hidden text and the links of an HTML part."""

"""The model and its inputs and outputs. Nothing here uses a database or a lock."""

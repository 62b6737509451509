"""The `nbfilter text` command."""

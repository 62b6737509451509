"""Access to maildirs: finding them, delivering into them, and replacing their files crash-safely.

No delivered file is ever opened for writing, and no symlink below the configured path is followed.
"""

"""The milter: it adds the result headers to mail inside Postfix, and removes forged ones.

It never rejects a message and never modifies a body. The mail server keeps the message throughout.
"""

from nbfilter.milter.server import MilterServer

__all__ = ["MilterServer"]

"""SpamAssassin's spamd protocol, for spamc, Exim and training scripts.

The client keeps the message. Every internal failure is temporary, so it can deliver untagged or retry.
"""

from nbfilter.spamd.server import SpamdServer

__all__ = ["SpamdServer"]

"""Peers: other filters' Bayes classifiers, each a context manager with a private, empty state."""

from benchmarks.peers.bogofilter import Bogofilter
from benchmarks.peers.peer import Peer
from benchmarks.peers.rspamd import Rspamd
from benchmarks.peers.spamassassin import SpamAssassin

__all__ = ["PEERS", "Bogofilter", "Peer", "Rspamd", "SpamAssassin"]

PEERS: tuple[type[Peer], ...] = (Bogofilter, Rspamd, SpamAssassin)

"""The SMTP and LMTP proxy: it tags each message, then relays it or delivers it.

There is no queue. A client receives 250 only after the next hop has accepted the message, or after it is
on disk. Every internal failure is a 4xx reply, so the client keeps the message and retries.
"""

from nbfilter.smtp.server import ProxyServer
from nbfilter.smtp.validation import validate_proxy_settings

__all__ = ["ProxyServer", "validate_proxy_settings"]

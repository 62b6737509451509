"""The network layer below the SMTP proxy, spamd and the milter.

All listeners of one worker process share one connection limit and one memory budget (`WorkerLimits`).
They run on one event loop, so nothing here takes a lock. No module here knows a wire protocol.
"""

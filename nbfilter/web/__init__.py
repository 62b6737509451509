"""The review page, which shows private and untrusted text to one user at a time, on loopback only.

`recorder`, `database` and `tokens` do not need the web extra, so mail workers and commands may import them.
"""

"""One process in front of a backend: spans sent through it are bounded, and spans read through it are whole.

A client is answered only when the backend has answered, so nothing is queued and nothing is kept on disk.
The modules here need the extra `proxy`.
"""

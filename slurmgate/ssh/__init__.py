"""SSH routes, pinned host keys, the credential folder and streams.

Nothing is imported here, because asyncssh is slow to load and most commands never need it.
"""

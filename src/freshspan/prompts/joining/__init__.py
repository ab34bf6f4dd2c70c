"""Join model calls into conversations."""

"""Bound and restore the spans in Phoenix's own database. This package needs the extra `database`.

Three rules make it safe to stop at any moment:

- A conversation, which is all the spans of one pool, changes in one transaction. The transaction is
  given up if another process has changed or deleted one of its rows since they were read.
- `bounding` writes only rows that it has read back and restored to what was there.
- `restoring` takes a conversation's numbers away only once no other conversation relies on them.
"""

"""Share instructions and tools across the sessions of one service, under `share_within="service"`.

Nothing new is stored. A model call that carries instructions or tools in full **offers** them, and once it is
delivered it is their **holder**. When three independent holders have something, a span of any other session
may **borrow** it: the span leaves it out, and its layout names the three. Later spans of that session rely
on the borrower as if it had carried the text itself.

The invariants:

- A holder needs no other span for what it offers. So restoring never fetches the holders of a holder.
- The three are of different requests, traces and sessions, and of different users where those are named.
  So any two can be lost or deleted, and text that only one user has is never shared.
- Nothing is borrowed across a resource or a credential.
"""

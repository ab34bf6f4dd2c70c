"""Read spans from Phoenix, and undo what it did to them."""

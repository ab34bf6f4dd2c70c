"""Read spans from Jaeger, and undo what it did to them."""

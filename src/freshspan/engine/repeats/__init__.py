"""The second step of bounding: after the window, leave out whatever else on a span repeats."""

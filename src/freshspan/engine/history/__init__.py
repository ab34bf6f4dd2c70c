"""The first step of bounding: number a conversation's messages, and keep only a window of them."""

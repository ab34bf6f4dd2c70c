"""Read one model call's span as provider-neutral messages."""

"""The user's desktop, on Windows or X11: window lookup, capture and input."""

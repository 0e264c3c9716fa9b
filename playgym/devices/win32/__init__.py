"""The Win32 desktop backend: window lookup, capture and input."""

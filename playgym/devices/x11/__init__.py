"""X11: private displays and the user's desktop, with capture and input."""

"""A minimal simulated Android device, used in process or behind a real adb server."""

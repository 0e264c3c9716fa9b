"""Protocols and operating system calls, independent of any game."""

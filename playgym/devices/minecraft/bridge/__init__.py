"""The bridge that runs inside a Minecraft client, under Minescript 4.0.

`playgym minecraft install` copies this package into the game directory. It runs on Minescript's
configured Python (3.10 or later), so it imports only itself and the standard library.
"""

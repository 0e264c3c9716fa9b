"""Connections to Minecraft. All implement the same protocol."""

"""Arena's procedural graphics, cached per frame size."""

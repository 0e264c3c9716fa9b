"""A game clock that advances only on request. docs/reference/clocks.md explains the method."""

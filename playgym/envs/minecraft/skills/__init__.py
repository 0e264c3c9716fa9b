"""Backend-independent skills, implemented as generators that yield once per tick."""

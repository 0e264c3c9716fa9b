"""Tools that a user runs on an environment: doctor, calibration, re-scoring, demonstrations."""

"""Schemes, statistics and fingerprints: arrays in, arrays out. No clock, file or database."""

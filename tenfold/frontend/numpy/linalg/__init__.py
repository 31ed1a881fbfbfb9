"""Contractions, convolutions and norms."""

"""Pseudo-labels for the detector."""

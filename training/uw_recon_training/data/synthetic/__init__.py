"""Synthetic occluders, structures and motion."""

"""Dataset discovery and loading, augmentation, and synthetic data."""

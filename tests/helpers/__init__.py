"""Fixtures and fakes that several test modules use."""

"""Checking passes and schedule files from pytest."""

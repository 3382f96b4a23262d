"""Finds where the ranks of a real run parted, from the dumps of its flight recorder."""

"""Replays each fault in a plain interpreter, and returns the evidence that it saw.

A fault that does not replay is our bug, and is never shown as a finding.
"""

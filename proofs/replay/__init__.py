"""Replays each fault in a plain interpreter, and says in the user's terms what it saw.

A fault that does not replay is our bug, and is never shown as a finding.
"""

"""The English that messages and reports are made of."""

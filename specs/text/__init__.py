"""The English that messages are made of."""

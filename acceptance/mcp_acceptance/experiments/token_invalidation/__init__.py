"""Expiry and revocation: the access matrix, run with one token before and after a deadline."""

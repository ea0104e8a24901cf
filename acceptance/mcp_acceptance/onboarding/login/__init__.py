"""Signing in by browser: authorization code with PKCE."""

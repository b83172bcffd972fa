"""Must-pass lists, and the packages that `certify` writes and `verify` checks. No torch."""

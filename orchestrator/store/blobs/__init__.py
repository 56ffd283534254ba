"""Keeps large values outside the store: in a folder, or in S3-compatible storage."""

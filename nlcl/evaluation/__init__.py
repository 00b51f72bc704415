"""Certificates and reports."""

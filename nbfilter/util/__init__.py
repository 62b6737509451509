"""Utilities that know nothing about mail or classification."""

"""Measuring one result against its reference, which turns volumes into a record."""

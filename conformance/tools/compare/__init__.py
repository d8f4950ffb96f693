"""Holds one concrete configuration to the reference, for someone who is moving a recipe between libraries."""

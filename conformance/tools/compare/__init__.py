"""Compares one configuration with the reference, for someone who is porting a recipe between libraries."""

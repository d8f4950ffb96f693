"""The named edge cases with their acceptable results, as data that needs no Python."""

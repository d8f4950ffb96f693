"""Tests an adapter itself, and not the code behind it."""

"""What `stepspec new` writes: a working adapter for each area."""

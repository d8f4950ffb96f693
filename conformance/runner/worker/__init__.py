"""The worker process, which imports one target and runs its subjects."""

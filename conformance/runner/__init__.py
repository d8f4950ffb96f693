"""The parent process: targets, selection, the pool of workers and pytest. It imports no framework."""

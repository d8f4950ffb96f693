"""How we judge: cases and checks for each area, the runner, reports and the command line."""

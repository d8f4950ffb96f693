"""The known failures: the shipped lists, users' baselines, and how a failure is matched to an entry."""

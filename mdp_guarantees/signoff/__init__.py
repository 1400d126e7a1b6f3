"""Sign-off: does a policy succeed often enough, and is a new one no worse than the old?"""

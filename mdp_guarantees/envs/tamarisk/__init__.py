"""The tamarisk invasion of a river network (Alkaee Taleghan, Crowley and Dietterich)."""

"""Bands on arrays: train a shape, then calibrate it."""

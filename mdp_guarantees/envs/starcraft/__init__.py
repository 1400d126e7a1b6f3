"""The StarCraft II battle: one set of rules, fought in the real game or in a simulator."""

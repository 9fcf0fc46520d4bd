"""Checks, arrays and facts about the machine, which know nothing of networks."""

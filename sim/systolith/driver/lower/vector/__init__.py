"""Lowering for the vector unit: operators become expressions, and expressions become programs."""

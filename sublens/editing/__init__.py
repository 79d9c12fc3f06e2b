"""Edits of the residual stream: swap, steer and ablate."""

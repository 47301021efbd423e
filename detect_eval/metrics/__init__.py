"""Numbers from a matching: the matrix, the curves, the best threshold and AP."""

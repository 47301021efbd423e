"""Match predictions to objects.

The first pass matches within each class. It serves AP and every score threshold, since greedy matching by descending
score is not changed by dropping lower scores. The second pass finds the confusions between classes at one threshold.
"""

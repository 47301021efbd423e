"""Compare interpretations of two inputs by how well the predictions then fit the labels.

Diagnosis changes nothing and raises nothing. It returns fits and suggestions, and `joining.deciding` acts on them.
"""

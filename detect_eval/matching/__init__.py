"""The only matcher. A first pass serves every threshold and AP; a second finds the confusions at one threshold."""

"""Which shapes mean what, and the labels, decisions and scores in them."""

"""Studies that compare ways of training, for a researcher who holds all the data."""

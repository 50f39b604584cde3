"""The network and the file that holds it."""

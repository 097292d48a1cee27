"""Networks for signals on simplicial complexes."""

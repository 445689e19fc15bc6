"""What screens and linear fits share of a pass over X: the shortlist and the Gram spectrum."""

"""From many columns to a few that can be trusted: SIS, permutation thresholds, stability selection."""

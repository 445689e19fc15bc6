"""What is done for the few columns that a pass has shortlisted: calibrated tests, and fitted effects."""

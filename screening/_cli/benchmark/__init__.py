"""`screening benchmark`: throughput as the columns and the replicates grow."""

"""`scores` and `screen`, with their methods and tests."""

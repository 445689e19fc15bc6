"""Each kind of X, behind the protocol in `source.py`."""

"""Compiles each public function's programs for an H100, with no card, and reports their structure.

Nothing is autotuned, and nothing runs on a GPU, so none of these figures is a time.
"""

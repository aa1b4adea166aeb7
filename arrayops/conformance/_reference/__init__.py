"""Exact answers, with the allowances that go with them. Nothing here is shared with the ops."""

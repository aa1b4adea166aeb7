"""One set of checks for every array library and implementation, against an exact reference.

    pytest --pyargs arrayops.conformance --backend numpy:fused-cpu

This package has no public names. It needs the ``conformance`` extra.
"""

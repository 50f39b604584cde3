"""Judging from its pixels whether a scan can be used, and measuring its retina."""

"""Looks for proof that a merge is wrong. It can refute a merge, but never prove one."""

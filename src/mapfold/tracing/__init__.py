"""Follows a few records through one step of a job."""

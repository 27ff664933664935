"""The record of every run, candidate, evaluation, winner and release."""

"""Places evaluations on devices."""

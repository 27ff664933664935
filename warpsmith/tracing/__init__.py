"""Turns live functions and models into context files, by recording what they ask of PyTorch."""

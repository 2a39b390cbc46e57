"""Checks that stop a reading which does not explain the files, instead of training on a guess."""

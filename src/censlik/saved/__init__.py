"""Fits as plain state: in files, in pickles, and from what release 0.1.0 pickled."""

"""Formulas: from a table and a model in words to checked rows and designs."""

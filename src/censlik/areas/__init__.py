"""Rates of areas: neighbours, standard populations and maps."""

"""The posterior of a fit: by quadrature for one or two parameters, else by importance sampling."""

from .result import Posterior, PosteriorSummary

__all__ = ["Posterior", "PosteriorSummary"]

"""Random effects: the marginal likelihood as one more objective, and its optimum."""

"""Random effects: the marginal likelihood as one more objective, and its optimum.

`solve` runs a fit: `rows` orders the data into sites, `start` finds faults and a first point, and
`maxima` turns the optimum into `effects`. With one grouping factor the objective is in `objective`.
Otherwise `propagation` joins the sites through `gaussian`. `posterior` draws what rates need.
"""

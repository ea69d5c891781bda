"""From a likelihood and designs to a maximum, or to the reason that there is none.

`solver` takes `problems` (the rows) to an `optimum`. It climbs the `objective` by `newton` from a
`start`, hands doubtful climbs to `diagnosis`, and looks for higher `peaks`.
"""

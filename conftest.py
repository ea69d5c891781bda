"""The names that the docstrings' examples use."""

import numpy as np
import pandas as pd
import pytest

import censlik as cl


@pytest.fixture(autouse=True, scope="session")
def _example_names(doctest_namespace):
    doctest_namespace.update(np=np, pd=pd, cl=cl)

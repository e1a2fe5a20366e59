import pytest

import nystrom
from tests.samples import customers, small_head


@pytest.fixture(scope="session")
def churn():
    return nystrom.fit(customers(2500), "churned", id="customer", drop="price", head=small_head("head/table"))


@pytest.fixture(scope="session")
def prices():
    settings = {"head": small_head("head/nystrom"), "val_fraction": 0.4, "trainer": {"max_epochs": 0}}
    return nystrom.fit(customers(2000), "price", id="customer", drop="churned", **settings)

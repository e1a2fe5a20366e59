"""Counts that grow with an exposure, and their quantiles."""

import numpy as np
import pandas as pd

import nystrom

random = np.random.default_rng(0)
shops = pd.DataFrame(
    {
        "area": random.uniform(20, 200, 2500).round(),
        "site": random.choice(["station", "centre", "suburb"], 2500),
        "hours": random.integers(2, 13, 2500),
    }
)
hourly = 0.3 * shops.area**0.5 * shops.site.map({"station": 2.0, "centre": 1.0, "suburb": 0.5})
shops["orders"] = random.poisson(hourly * shops.hours)
train, test = shops[:2100], shops[2100:]

model = nystrom.fit(train, target="orders", objective="poisson", exposure="hours", preset="fast")
print("Estimate:", model.estimate)

tomorrow = [{"area": 100, "site": "station", "hours": hours} for hours in (4, 8)]
print(model.predict(tomorrow, quantiles=[0.1, 0.5, 0.9]).round(1).to_string())

stock = model.predict(test, quantiles=[0.9])["quantile:0.9"]
print(f"Days on which the 0.9 quantile was enough: {(test.orders <= stock).mean():.0%}")

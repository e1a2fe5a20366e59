"""From class names to a labelled model of texts. The first run downloads a 90 MB encoder."""

import itertools
import subprocess
import sys

import pandas as pd

import nystrom

REQUESTS = {
    "billing": ["my invoice is wrong", "I was charged twice", "the price on my bill went up", "my card was declined"],
    "delivery": ["my parcel is late", "the courier never came", "tracking shows no news", "it went to another address"],
    "login": ["I forgot my password", "I cannot sign in", "my account is locked", "the reset link has expired"],
}
OPENINGS = ["Hello,", "Good morning,", "Sorry, but", "Once again", "Since Monday"]
ENDINGS = ["please help", "what can I do?", "thank you", "this is urgent"]
tickets = pd.DataFrame(
    {"text": f"{opening} {request}, {ending}", "truth": name}
    for name, requests in REQUESTS.items()
    for opening, request, ending in itertools.product(OPENINGS, requests, ENDINGS)
).sample(frac=1, random_state=0, ignore_index=True)
tickets[["text"]].to_csv("tickets.csv", index=False)

names = ["billing", "delivery", "login"]
model = nystrom.fit("tickets.csv", class_names=names)
print(model.predict(["Where is my package?", "Why did I pay more this month?"]).to_string())

suggest = ["suggest", "--data.path", "tickets.csv", "--data.class_names", str(names), "--count", "24"]
subprocess.run([sys.executable, "-m", "nystrom", *suggest], check=True)

# You would label these rows in next.html. Here the made-up truth does it.
chosen = pd.read_csv("next.csv").id
pd.DataFrame({"id": chosen, "label": tickets.truth[chosen].to_numpy()}).to_csv("labels.csv", index=False)

model = nystrom.fit("tickets.csv", class_names=names, labels="labels.csv")
print("Estimate:", model.estimate)
print(f"Right on all tickets: {(model.predict('tickets.csv').prediction == tickets.truth).mean():.0%}")

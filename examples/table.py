"""From a table to answers that say how sure they are, and why."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import nystrom

data = load_breast_cancer(as_frame=True)
frame = data.data.filter(like="mean").assign(diagnosis=data.target_names[data.target])
train, test = train_test_split(frame, test_size=0.25, random_state=0)

model = nystrom.fit(train, target="diagnosis")
print("Estimate:", model.estimate)
print(f"Accuracy on the test rows: {model.score(test)['accuracy']:.1%}")

answers = model.predict(test, probabilities=True, coverage=0.98)
print(answers.sort_values("confidence").head(3).to_string())

explained = model.predict(test.head(1), contributions=True)
contributions = explained.filter(like="contribution:").iloc[0]
print(contributions.sort_values(key=abs, ascending=False).head(3).round(3).to_string())

model.report(test, "report.html")
model.save("diagnosis.ckpt")
print("Loaded again:", nystrom.load("diagnosis.ckpt").predict(test.head(1)).prediction.item())

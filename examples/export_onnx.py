"""Export a model of a table, and predict with onnxruntime alone. It needs the `onnx` extra."""

import json

import numpy as np
import onnxruntime
from sklearn.datasets import load_wine

import nystrom

wine = load_wine(as_frame=True)
frame = wine.data[["alcohol", "flavanoids", "proline"]].assign(grape=wine.target_names[wine.target])
model = nystrom.fit(frame[::2], target="grape", preset="fast")
model.export("wine.onnx", raw=True, novelty=False)

session = onnxruntime.InferenceSession("wine.onnx")
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
rows = frame[1::2]
inputs = {each.name: rows[each.name].to_numpy(np.float32) for each in session.get_inputs()}
[scores] = session.run(["scores"], inputs)
predicted = np.array(classes)[scores.argmax(1)]

print("Inputs:", list(inputs))
print(f"Accuracy on the other rows: {(predicted == rows.grape).mean():.1%}")
print("The same as model.predict:", (predicted == model.predict(rows).prediction).all())

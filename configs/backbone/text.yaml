# Frozen MiniLM, the default for texts. Any encoder of Hugging Face, or a folder with one, can be named instead.
model:
  backbone:
    class_path: nystrom.backbones.Text
    init_args:
      name: sentence-transformers/all-MiniLM-L6-v2

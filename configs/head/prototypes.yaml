# The nearest class mean.
model:
  head:
    class_path: nystrom.heads.Prototypes

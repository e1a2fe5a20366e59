# A linear probe: logistic regression, on centred unit-length rows where they are wide.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Plain
        init_args:
          normalize: null
      solver:
        class_path: nystrom.solvers.Logistic

# For tables: the mean of two Nyström heads on all rows, whose kernels are learned in different ways.
model:
  head:
    class_path: nystrom.heads.RobustHead
    init_args:
      head:
        class_path: nystrom.heads.EnsembleHead
        init_args:
          members:
            - class_path: nystrom.heads.GaussianProcessHead
              init_args:
                kernel: &kernel
                  class_path: nystrom.kernels.Sum
                  init_args:
                    amplitudes: [1.0, 0.37, 1.0]
                    kernels:
                      # Smooth, in any direction.
                      - class_path: nystrom.kernels.PowerExponential
                        init_args:
                          gamma: 1.0
                          exponent: 1.64
                          learn_exponent: true
                          metric:
                            class_path: nystrom.kernels.ColumnMetric
                            init_args: {ramps: 0, rotate: true, ramp_scale: 0.5}
                      # Rough, along the columns.
                      - class_path: nystrom.kernels.PowerExponential
                        init_args:
                          gamma: 1.0
                          exponent: 1.0
                          learn_exponent: true
                          metric:
                            class_path: nystrom.kernels.ColumnMetric
                            init_args: {number_scale: 1.65, ramp_scale: 2.0}
                      # A sum of one curve for each column.
                      - class_path: nystrom.kernels.Linear
                        init_args:
                          metric:
                            class_path: nystrom.kernels.ColumnMetric
                learning:
                  class_path: nystrom.solvers.MetricLearning
                  init_args: {loss: leave_one_out, steps: 100, batch_size: 512}
            - class_path: nystrom.heads.GaussianProcessHead
              init_args:
                kernel: *kernel
                learning:
                  class_path: nystrom.solvers.MetricLearning
                  init_args: {loss: likelihood, steps: 80, batch_size: 384}
                logistic_rounds: 2
                square_root: true

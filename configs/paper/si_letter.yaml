# Letter as a binary task. The slides do not give the grouping; it is inferred from their linear SVM's accuracy.
data:
  groups:
    A-M: [A, B, C, D, E, F, G, H, I, J, K, L, M]
    N-Z: ["N", O, P, Q, R, S, T, U, V, W, X, "Y", Z]

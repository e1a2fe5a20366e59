# USPS as a binary task. The slides do not give the grouping; it is inferred from their linear SVM's accuracy.
data:
  groups:
    0-4: [0, 1, 2, 3, 4]
    5-9: [5, 6, 7, 8, 9]

# scikit-learn's bundled 8×8 digits; nothing is downloaded.
data:
  name: digits

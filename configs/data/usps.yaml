# USPS, read from data.root or downloaded there.
data:
  name: usps

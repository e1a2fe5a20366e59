# The unigram webspam set of the LIBSVM collection: 350,000 rows of 254 columns in one file, which you download.
# It has no test split, so the scores are on a held-out fifth.
data:
  path: webspam_wc_normalized_unigram.svm.xz
  val_fraction: 0.2

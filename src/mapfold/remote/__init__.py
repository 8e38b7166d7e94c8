"""Storage that is named by a URL: HDFS, S3 and whatever else fsspec opens."""

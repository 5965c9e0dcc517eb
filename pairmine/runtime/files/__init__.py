"""Files on a disk or on S3: paths, locks, and arrays that are read on demand."""

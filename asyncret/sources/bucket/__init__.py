"""The source for a bucket prefix or a local directory.

`source.py` and `attempt.py` implement the collector's protocols. A scan runs `pipeline.py`, whose
`BucketScanner` lists a `ScanScope`. A wave (`wave.py`) lists its own keys again in `revalidator.py`, and
deletes under a guard. Both pass what they listed, with a `TargetSnapshot`, to the same `evaluators.py`.
"""

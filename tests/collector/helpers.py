"""The options that the collector's tests open a store with."""

NATIVE_OPTIONS = {"layout": "native", "max_age": "7d"}
DCP_OPTIONS = {"layout": "torch-dcp", "max_age": "7d"}
FILES_OPTIONS = {"layout": "files", "max_age": "7d"}

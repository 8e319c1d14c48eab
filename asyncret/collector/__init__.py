"""The collector: plans, journals and executes a run over any `Source`."""

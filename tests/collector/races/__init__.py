"""Races, each made deterministic by running the other party inside a store request."""

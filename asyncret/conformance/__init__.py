"""The conformance suite: the backend contract and a killed collection, in a scratch prefix of a store."""

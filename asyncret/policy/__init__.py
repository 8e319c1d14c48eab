"""The policy model, its CEL expressions and the pure decision function.

Nothing here reads a store or a clock, so planning and revalidation reach the same verdict on the same facts.
"""

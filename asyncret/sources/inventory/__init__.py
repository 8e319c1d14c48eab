"""The source for a user's own inventory, or an inventory document."""

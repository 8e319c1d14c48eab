"""What `collect` does for `grace` and `notify`: it sends notifications, and starts grace periods."""

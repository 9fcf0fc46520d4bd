"""The `Trainer` and its loop over epochs."""

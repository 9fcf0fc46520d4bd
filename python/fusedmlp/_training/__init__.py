"""The training state, the loop over epochs that every model trains through, and the `Trainer`."""

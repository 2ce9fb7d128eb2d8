"""`cathedge bench`: each feature's time, beside a peer in the same run."""

"""What flows along edges: the codec, state patches, merge and concat rules, and streams."""

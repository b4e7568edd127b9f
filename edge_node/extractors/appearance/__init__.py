"""The appearance extractor: what the changed parts of a picture look like."""

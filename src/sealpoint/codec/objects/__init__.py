"""Classes with named fields: models, dataclasses and named tuples, and how they change."""

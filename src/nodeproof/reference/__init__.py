"""What nodeproof can say about itself: JSON Schemas and the role reference from its models, checks from its manual."""

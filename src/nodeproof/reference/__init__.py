"""What nodeproof can say about itself: JSON Schemas, `explain` and the reference pages, all made from the code."""

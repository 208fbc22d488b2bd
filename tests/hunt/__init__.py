"""Breaking a lab as admins report, to see whether nodeproof passes a cluster on which real jobs fail."""

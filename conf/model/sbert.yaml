# Siamese: reads each text alone.
name: sbert

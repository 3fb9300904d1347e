"""`triveni align`: pair recordings with transcripts, align them, and write the results."""

"""Text processing: charset decoding, normalization, word segmentation and vectorized hashing."""

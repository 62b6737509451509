"""Classifies plain text into any number of classes: documents, vocabulary, model files and evaluation."""

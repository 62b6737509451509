"""Textbook naive Bayes estimators. The mail filter does not use them."""

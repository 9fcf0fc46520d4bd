"""Splitting a prediction among the columns of its row, by Shapley values. Only the model's predictions are used."""

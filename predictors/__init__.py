"""Features, models, the network trainer and the hyperparameter search."""

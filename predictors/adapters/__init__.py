"""Adapters from a torch module or a scikit-learn style estimator to `Model`."""

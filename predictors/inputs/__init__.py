"""Features, labels and the samples that models train on."""

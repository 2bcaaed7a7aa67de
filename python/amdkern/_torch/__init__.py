"""What the layers, the operators and the integrations share, all of which needs torch."""

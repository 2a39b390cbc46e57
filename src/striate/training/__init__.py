"""The training pipeline that every task shares, and the gradient trainer that its stages use."""

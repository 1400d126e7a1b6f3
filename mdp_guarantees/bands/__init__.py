"""`fit` and `Model`: from episodes to the arrays that `conformal` takes, and back."""

"""The pattern of a Jacobian or a Hessian, and how to get its entries from few passes."""
